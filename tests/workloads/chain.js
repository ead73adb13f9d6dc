// node chain.js MILLISECONDS burns CPU time at the end of one known chain of calls.
'use strict';

function spin(seed) {
  for (let i = 0; i < 200000; i++) seed = (seed * 31 + i) | 0;
  return seed;
}

function leaf(milliseconds) {
  const start = process.cpuUsage();
  let seed = 1;
  while (process.cpuUsage(start).user < milliseconds * 1000) seed = spin(seed);
  return seed;
}

function outer(milliseconds) {
  return leaf(milliseconds) + 1;
}

outer(Number(process.argv[2]));
