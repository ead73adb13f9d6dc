import * as vscode from "vscode";
import { Heat } from "./heat";
import { HotFunctions } from "./hotFunctions";
import { RecordingEditor } from "./recordingEditor";
import { Server } from "./server";
import { launch, pickProcess, showRecording } from "./targets";

export function activate(context: vscode.ExtensionContext): void {
  const server = new Server();
  const reveal = server.onFigures(() => {
    reveal.dispose();
    void vscode.commands.executeCommand("profd.hotFunctions.focus", { preserveFocus: true });
  });

  context.subscriptions.push(
    server,
    reveal,
    new Heat(server),
    new HotFunctions(server),
    vscode.commands.registerCommand("profd.pickProcess", () => pickProcess(server)),
    vscode.commands.registerCommand("profd.launch", () => launch(server, context.workspaceState)),
    vscode.commands.registerCommand("profd.showRecording", (file?: vscode.Uri) => showRecording(server, file)),
    vscode.commands.registerCommand("profd.stop", () => server.command("detach")),
    vscode.window.registerCustomEditorProvider("profd.recording", new RecordingEditor(), {
      webviewOptions: { retainContextWhenHidden: true },
    }),
  );
}
