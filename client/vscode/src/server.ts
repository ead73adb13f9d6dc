/** The language server, `profctl lsp`, which is started when it is first needed. */
import * as vscode from "vscode";
import { ExecuteCommandRequest, LanguageClient, State } from "vscode-languageclient/node";

export interface HotFunction {
  name: string;
  binary: string;
  self: number;
  total: number;
  uri?: string;
  line?: number;
}

export interface Figures {
  target: string;
  live: boolean;
  status: string;
  samples: number;
  functions: HotFunction[];
}

export interface LineCost {
  position: { line: number };
  data: { self: number; total: number };
}

export function profctlPath(): string {
  return vscode.workspace.getConfiguration("profd").get("path", "profctl");
}

export class Server implements vscode.Disposable {
  private client?: LanguageClient;
  private readonly refreshed = new vscode.EventEmitter<Figures>();
  readonly onFigures = this.refreshed.event;

  async command(name: string, ...args: string[]): Promise<void> {
    const client = await this.started();
    await client.sendRequest(ExecuteCommandRequest.type, { command: `profd.${name}`, arguments: args });
  }

  async lineCosts(document: vscode.TextDocument): Promise<LineCost[]> {
    if (this.client?.state !== State.Running || document.uri.scheme !== "file") {
      return [];
    }
    return this.client.sendRequest("textDocument/inlayHint", {
      textDocument: { uri: document.uri.toString() },
      range: { start: { line: 0, character: 0 }, end: { line: document.lineCount, character: 0 } },
    });
  }

  dispose(): void {
    void this.client?.dispose();
    this.refreshed.dispose();
  }

  private async started(): Promise<LanguageClient> {
    if (this.client === undefined || this.client.state === State.Stopped) {
      const settings = vscode.workspace.getConfiguration("profd");
      this.client = new LanguageClient(
        "profd",
        { command: profctlPath(), args: ["lsp", ...settings.get<string[]>("arguments", [])] },
        {
          documentSelector: [{ scheme: "file" }],
          initializationOptions: { sourceMap: settings.get<string[]>("sourceMap", []) },
        },
      );
      this.client.onNotification("profd/figures", (figures: Figures) => this.refreshed.fire(figures));
    }
    await this.client.start().catch((cause: unknown) => {
      this.client = undefined;
      throw new Error(`Cannot run "${profctlPath()} lsp": install profd, or set profd.path.`, { cause });
    });
    return this.client;
  }
}
