/** The live list of hot functions. */
import * as vscode from "vscode";
import { Figures, HotFunction, Server } from "./server";

function percent(share: number): string {
  return `${(100 * share).toFixed(1)}%`;
}

function itemOf(hot: HotFunction): vscode.TreeItem {
  const item = new vscode.TreeItem(hot.name);
  item.description = `${percent(hot.self)} self, ${percent(hot.total)} total`;
  item.tooltip = `${hot.name} in ${hot.binary}`;
  item.iconPath = new vscode.ThemeIcon(hot.uri === undefined ? "library" : "flame");
  if (hot.uri !== undefined && hot.line !== undefined) {
    const selection = new vscode.Range(hot.line, 0, hot.line, 0);
    item.command = { command: "vscode.open", title: "Open", arguments: [vscode.Uri.parse(hot.uri), { selection }] };
  }
  return item;
}

export class HotFunctions implements vscode.TreeDataProvider<HotFunction>, vscode.Disposable {
  private functions: HotFunction[] = [];
  private readonly changed = new vscode.EventEmitter<void>();
  readonly onDidChangeTreeData = this.changed.event;
  private readonly view = vscode.window.createTreeView("profd.hotFunctions", { treeDataProvider: this });
  private readonly listener: vscode.Disposable;

  constructor(server: Server) {
    this.listener = server.onFigures((figures) => this.show(figures));
  }

  getChildren(parent?: HotFunction): HotFunction[] {
    return parent === undefined ? this.functions : [];
  }

  getTreeItem(hot: HotFunction): vscode.TreeItem {
    return itemOf(hot);
  }

  dispose(): void {
    vscode.Disposable.from(this.listener, this.view, this.changed).dispose();
  }

  private show(figures: Figures): void {
    this.functions = figures.functions;
    this.view.description = figures.target;
    this.view.message = `${figures.samples.toLocaleString()} samples: ${figures.status}`;
    void vscode.commands.executeCommand("setContext", "profd.live", figures.live);
    this.changed.fire();
  }
}
