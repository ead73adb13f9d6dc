/** Opens a .profd file as the page that `profctl export --format html` writes. */
import { execFile } from "node:child_process";
import * as vscode from "vscode";
import { profctlPath } from "./server";

function exportPage(path: string): Promise<string> {
  return new Promise((resolve, reject) => {
    const args = ["export", "--format", "html", "-o", "-", "--", path];
    execFile(profctlPath(), args, { maxBuffer: Infinity }, (error, page, complaint) =>
      error === null ? resolve(page) : reject(new Error(complaint.trim() || error.message)),
    );
  });
}

export class RecordingEditor implements vscode.CustomReadonlyEditorProvider {
  openCustomDocument(uri: vscode.Uri): vscode.CustomDocument {
    return { uri, dispose: (): void => undefined };
  }

  async resolveCustomEditor(document: vscode.CustomDocument, panel: vscode.WebviewPanel): Promise<void> {
    panel.webview.options = { enableScripts: true, localResourceRoots: [] };
    panel.webview.html = await exportPage(document.uri.fsPath);
  }
}
