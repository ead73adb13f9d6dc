/** Tints hot lines, and marks them in the scroll bar. */
import * as vscode from "vscode";
import { LineCost, Server } from "./server";

/** A line takes the first shade whose share it reaches. */
const SHADES = [
  { share: 0.4, alpha: 0.34 },
  { share: 0.15, alpha: 0.24 },
  { share: 0.05, alpha: 0.15 },
  { share: 0, alpha: 0.07 },
];

/** Calls count for less, or every line on the way down from main() would glow. */
function shadeOf(line: LineCost): number {
  const share = Math.max(line.data.self, line.data.total / 4);
  return SHADES.findIndex((shade) => share >= shade.share);
}

export class Heat implements vscode.Disposable {
  private readonly decorations = SHADES.map(({ alpha }) =>
    vscode.window.createTextEditorDecorationType({
      isWholeLine: true,
      backgroundColor: `rgba(255, 106, 0, ${alpha})`,
      overviewRulerColor: `rgba(255, 106, 0, ${2.5 * alpha})`,
    }),
  );
  private readonly listeners: vscode.Disposable[];

  constructor(private readonly server: Server) {
    const paintAll = (): void => vscode.window.visibleTextEditors.forEach((editor) => void this.paint(editor));
    this.listeners = [server.onFigures(paintAll), vscode.window.onDidChangeVisibleTextEditors(paintAll)];
  }

  dispose(): void {
    vscode.Disposable.from(...this.decorations, ...this.listeners).dispose();
  }

  private async paint(editor: vscode.TextEditor): Promise<void> {
    const lines = await this.server.lineCosts(editor.document);
    this.decorations.forEach((decoration, shade) => {
      const ranges = lines
        .filter((line) => shadeOf(line) === shade)
        .map(({ position }) => new vscode.Range(position.line, 0, position.line, 0));
      editor.setDecorations(decoration, ranges);
    });
  }
}
