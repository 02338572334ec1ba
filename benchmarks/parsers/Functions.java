// Prints the path, name, first line and last line of each function in the files that standard input names.

import com.sun.source.tree.*;
import com.sun.source.util.*;
import java.io.*;
import java.nio.charset.StandardCharsets;
import javax.tools.*;

public class Functions {
    public static void main(String[] arguments) throws IOException {
        JavaCompiler compiler = ToolProvider.getSystemJavaCompiler();
        var files = compiler.getStandardFileManager(null, null, StandardCharsets.UTF_8);
        var paths = new BufferedReader(new InputStreamReader(System.in)).lines().toList();
        var task = (JavacTask) compiler.getTask(null, files, null, null, null, files.getJavaFileObjectsFromStrings(paths));
        SourcePositions positions = Trees.instance(task).getSourcePositions();
        for (CompilationUnitTree unit : task.parse()) {
            new TreeScanner<Void, String>() {
                @Override
                public Void visitClass(ClassTree node, String owner) {
                    return super.visitClass(node, node.getSimpleName().toString());
                }

                @Override
                public Void visitMethod(MethodTree node, String owner) {
                    if (node.getBody() != null) print(node.getName().contentEquals("<init>") ? owner : node.getName(), node);
                    return super.visitMethod(node, owner);
                }

                @Override
                public Void visitLambdaExpression(LambdaExpressionTree node, String owner) {
                    print("", node);
                    return super.visitLambdaExpression(node, owner);
                }

                void print(CharSequence name, Tree node) {
                    long first = unit.getLineMap().getLineNumber(positions.getStartPosition(unit, node));
                    long last = unit.getLineMap().getLineNumber(positions.getEndPosition(unit, node) - 1);
                    System.out.println(unit.getSourceFile().getName() + "\t" + name + "\t" + first + "\t" + last);
                }
            }.scan(unit, "");
        }
    }
}
