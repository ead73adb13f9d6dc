/** Choosing what to profile. */
import * as fs from "node:fs/promises";
import * as vscode from "vscode";
import { Server } from "./server";

interface ProcessItem extends vscode.QuickPickItem {
  pid: string;
}

/** "$(" would be drawn as an icon. */
function plain(text: string): string {
  return text.replaceAll("$(", "\\$(");
}

async function describe(pid: string): Promise<ProcessItem[]> {
  try {
    const [status, name, words] = await Promise.all([
      fs.stat(`/proc/${pid}`),
      fs.readFile(`/proc/${pid}/comm`, "utf8"),
      fs.readFile(`/proc/${pid}/cmdline`, "utf8"),
    ]);
    const uid = process.getuid?.();
    if (words === "" || (uid !== 0 && status.uid !== uid)) {
      return [];
    }
    return [{ pid, label: plain(name.trim()), description: pid, detail: plain(words.replaceAll("\0", " ")) }];
  } catch {
    // It has just exited.
    return [];
  }
}

async function listProcesses(): Promise<ProcessItem[]> {
  const pids = (await fs.readdir("/proc")).filter((name) => /^\d+$/.test(name));
  const items = (await Promise.all(pids.map(describe))).flat();
  return items.sort((a, b) => Number(b.pid) - Number(a.pid));
}

export async function pickProcess(server: Server): Promise<void> {
  const processes = await listProcesses();
  const picker = vscode.window.createQuickPick<ProcessItem>();
  picker.placeholder = "The process to profile, with its threads and descendants";
  picker.matchOnDescription = true;
  picker.matchOnDetail = true;
  picker.items = processes;
  // A typed pid means that process, not one with those digits in its pid or its arguments.
  picker.onDidChangeValue((typed) => {
    const exact = processes.filter((item) => item.pid === typed.trim());
    picker.items = exact.length > 0 ? exact : processes;
  });
  const picked = await new Promise<ProcessItem | undefined>((resolve) => {
    picker.onDidAccept(() => {
      resolve(picker.selectedItems[0]);
    });
    picker.onDidHide(() => {
      resolve(undefined);
    });
    picker.show();
  });
  picker.dispose();
  if (picked !== undefined) {
    await server.command("attach", picked.pid);
  }
}

export async function launch(server: Server, memory: vscode.Memento): Promise<void> {
  const command = await vscode.window.showInputBox({
    prompt: "The command to run and profile",
    value: memory.get("command", ""),
  });
  if (!command) {
    return;
  }
  await memory.update("command", command);
  // The shell waits for a line, so that the profile misses nothing.
  const terminal = vscode.window.createTerminal({
    name: "profd",
    shellPath: "/bin/sh",
    shellArgs: ["-c", 'read -r go && exec /bin/sh -c "$1"', "sh", command],
  });
  try {
    await server.command("attach", String(await terminal.processId));
  } catch (error) {
    terminal.dispose();
    throw error;
  }
  terminal.sendText("");
  terminal.show(true);
}

export async function showRecording(server: Server, file?: vscode.Uri): Promise<void> {
  file ??= (await vscode.window.showOpenDialog({ filters: { Recordings: ["profd"] } }))?.[0];
  if (file !== undefined) {
    await server.command("open", file.fsPath);
  }
}
