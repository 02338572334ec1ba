// Prints the path, name, first line and last line of each function in the files that standard input names.

const fs = require("fs");
const ts = require("typescript");

function nameOf(node) {
  if (ts.isConstructorDeclaration(node)) return "constructor";
  const name = node.name ?? ts.getNameOfDeclaration(node);
  return name && ts.isMemberName(name) ? name.text : "";
}

for (const path of fs.readFileSync(0, "utf8").split("\n")) {
  const file = ts.createSourceFile(path, fs.readFileSync(path, "utf8"), ts.ScriptTarget.Latest, true);
  const line = (position) => file.getLineAndCharacterOfPosition(position).line + 1;
  (function visit(node) {
    if (ts.isFunctionLike(node) && node.body) {
      console.log([path, nameOf(node), line(node.getStart()), line(node.end - 1)].join("\t"));
    }
    ts.forEachChild(node, visit);
  })(file);
}
