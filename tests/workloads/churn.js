// Usage: node churn.js SHARE. Compiles and runs new functions for ever, in that share of a core.
'use strict';

const share = Number(process.argv[2]);
const recent = new Array(200);
let made = 0;

function step() {
  const before = process.cpuUsage();

  for (let i = 0; i < 5; i++, made++) {
    const fresh = new Function(`return function made${made}(count) {
      const kept = [];
      for (let i = 0; i < count; i++)
        kept[i & 63] = { value: i * ${made} };
      return kept;
    }`)();

    for (let call = 0; call < 30; call++)
      fresh(2000);
    recent[made % recent.length] = fresh;
  }

  const { user, system } = process.cpuUsage(before);

  setTimeout(step, (user + system) / 1000 * (1 / share - 1));
}

step();
