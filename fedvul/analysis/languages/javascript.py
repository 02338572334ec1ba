"""JavaScript and TypeScript share their tables. A semicolon that is left out is supplied, so style changes no token."""

import re
from collections.abc import Sequence
from typing import ClassVar

from tree_sitter import Node

from fedvul.analysis.grammar.language import GrammarLanguage
from fedvul.analysis.grammar.rules import Frame, Rule, rule_of
from fedvul.analysis.language import register_language
from fedvul.analysis.names import words

_TYPESCRIPT = ("tree_sitter_typescript.language_typescript", "tree_sitter_typescript.language_tsx")
#: This matches the start of a method: any modifiers, a name, and its parameters or type parameters.
_METHOD = r"""\s*+(@|((static|async|get|set|public|private|protected|override)\s++|\*\s*+){0,5}
    (?!function\b)([\w$\#.]++|\[.*?\]|'.*?'|".*?")\??\s*+[(<])"""

_IMPORT = re.compile(r"""^[ \t]*+import\s([\w$*{},\s]{1,2000}?)\bfrom\s*+["']([\w@:/.-]++)["']""", re.MULTILINE)
_IMPORTED = re.compile(r"([\w$]+)(?:\s+as\s+([\w$]+))?")


@register_language("javascript")
class JavaScript(GrammarLanguage):
    """JavaScript, with JSX."""

    title = "JavaScript"
    suffixes: ClassVar[tuple[str, ...]] = (".js", ".mjs", ".cjs", ".jsx")
    interpreters: ClassVar[tuple[str, ...]] = ("node", "nodejs")
    grammars: ClassVar[tuple[str, ...]] = ("tree_sitter_javascript.language", *_TYPESCRIPT)
    frames = (Frame("class A {", "}", rf"(?x)(?=(?s:.*)\}}\s*\Z){_METHOD}"),)

    statements = {
        **dict.fromkeys(
            words("program statement_block class_body switch_body else_clause finally_clause class_static_block"),
            "block",
        ),
        "labeled_statement": "label label body",
        **dict.fromkeys(
            words("class class_declaration abstract_class_declaration internal_module module"),
            "class name body class_heritage",
        ),
        **dict.fromkeys(
            words("function_declaration generator_function_declaration method_definition"), "function parameters body"
        ),
        "export_statement": "wrapper declaration+value",
        "with_statement": "with object body",
        "if_statement": "if condition consequence alternative",
        "while_statement": "while condition body",
        "for_statement": "for initializer condition increment body",
        "for_in_statement": "foreach left right body",
        "do_statement": "do body condition",
        "switch_statement": "switch value body",
        **dict.fromkeys(("switch_case", "switch_default"), "case value body"),
        "try_statement": "try body handler finalizer",
        "catch_clause": "catch parameter body",
        "return_statement": "return",
        "throw_statement": "throw",
        "break_statement": "break",
        "continue_statement": "continue",
    }
    terms = {
        **dict.fromkeys(
            words("""identifier this super import shorthand_property_identifier shorthand_property_identifier_pattern
                     property_identifier private_property_identifier"""),
            "name",
        ),
        "number": "number",
        **dict.fromkeys(("null", "undefined", "true", "false"), "constant"),
        **dict.fromkeys(("string", "template_string", "regex"), "string"),
        **dict.fromkeys(("string_fragment", "escape_sequence"), "text"),
        "jsx_text": "prose",
        "member_expression": "member object property",
        "subscript_expression": "index object index",
        "call_expression": "call function arguments",
        "new_expression": "new constructor arguments",
        **dict.fromkeys(("pair", "pair_pattern"), "keyword key value"),
        "jsx_attribute": "keyword 0 1",
        **dict.fromkeys(
            words("assignment_expression augmented_assignment_expression assignment_pattern object_assignment_pattern"),
            "assign left right",
        ),
        **dict.fromkeys(("variable_declarator", "public_field_definition"), "declare name value type"),
        "field_definition": "declare property value",
        **dict.fromkeys(("required_parameter", "optional_parameter"), "declare pattern value decorator+type"),
        "binary_expression": "binary",
        **dict.fromkeys(("unary_expression", "update_expression"), "unary 0"),
        "ternary_expression": "conditional condition consequence alternative",
        **dict.fromkeys(("as_expression", "satisfies_expression"), "cast 0 1"),
        "type_assertion": "cast 1 0",
        **dict.fromkeys(
            words("arrow_function function_expression generator_function"), "lambda parameters+parameter body"
        ),
        **dict.fromkeys(words("array object array_pattern object_pattern"), "list"),
        **dict.fromkeys(
            words("""parenthesized_expression template_substitution await_expression non_null_expression spread_element
                     rest_pattern jsx_expression"""),
            "group 0",
        ),
        **dict.fromkeys(
            words("""expression_statement arguments formal_parameters lexical_declaration variable_declaration
                     sequence_expression"""),
            "splice",
        ),
        **dict.fromkeys(
            words("""import_statement empty_statement type_annotation type_arguments type_alias_declaration
                     interface_declaration ambient_declaration function_signature method_signature"""),
            "skip",
        ),
    }
    terminated = words("""
        expression_statement lexical_declaration variable_declaration return_statement throw_statement break_statement
        continue_statement do_statement import_statement debugger_statement field_definition public_field_definition
        type_alias_declaration
    """)
    hoisted = words("variable_declaration")
    spellings = {"===": "==", "!==": "!=", "??": "||", "undefined": "null"}

    keywords = words("""
        as async await break case catch class const continue debugger default delete do else export extends false
        finally for function if import in instanceof let new null of return static super switch this throw true try
        typeof undefined var void while with yield
    """)
    library_names = words("""
        Object Array String Number Boolean Function RegExp Date Math JSON Promise Map Set Error TypeError Buffer URL
        console process window document location module exports arguments prototype constructor __proto__ __dirname
        length fs path req res query params body headers env argv innerHTML outerHTML href $ jQuery
        string number boolean any
    """)
    library_functions = words("""
        require eval setTimeout setInterval parseInt parseFloat isNaN encodeURI encodeURIComponent decodeURIComponent
        fetch then push pop shift slice splice concat join split map filter forEach reduce find includes indexOf
        startsWith endsWith replace replaceAll match test exec trim substring toString toLowerCase keys assign create
        hasOwnProperty isArray parse stringify call apply bind log on get set resolve normalize basename readFile
        readFileSync writeFile writeFileSync createReadStream execSync execFile spawn send sendFile redirect render
        write end html append getElementById querySelector createElement setAttribute escape
    """)
    risky_calls = tuple(
        """
        eval function regexp settimeout require exec* spawn* fork run* query raw join resolve *file *filesync
        create*stream unlink* send* write* end redirect render html append* insertadjacenthtml parse assign merge fetch
        """.split()  # noqa: SIM905
    )
    input_calls = ("read*", "param", "header", "prompt", "decodeuri*", "getitem", "val")

    def preamble(self, text: str) -> str:
        lines = []
        for names, module in _IMPORT.findall(text):
            whole, _, parts = names.partition("{")
            lines += [f"{name} = require('{module}');" for name in re.findall(r"[\w$]+", whole) if name != "as"]
            lines += [f"{alias or name} = require('{module}').{name};" for name, alias in _IMPORTED.findall(parts)]
        return "\n".join(lines)

    def is_comment(self, node: Node) -> bool:
        return node.type in ("comment", "html_comment", "hash_bang_line")

    def term_rule(self, node: Node) -> Rule:
        if (type_ := node.type) == "pair" and (key := node.child(0)) and key.type == "computed_property_name":
            return rule_of("other")
        return rule_of(self.terms.get(type_, "other"))

    def is_wrapper(self, function: Node, around: Sequence[Node]) -> bool:
        """A library that runs in a browser puts its whole file in a function that is called at once, or defined."""
        if self.term_rule(function).kind != "lambda":
            return False
        outward = iter(around)
        node, holder = function, next(outward, None)
        while holder and holder.type in ("parenthesized_expression", "member_expression", "arguments"):
            node, holder = holder, next(outward, None)
        if not holder or holder.type != "call_expression" or not (callee := holder.child_by_field_name("function")):
            return False
        if callee.type == "parenthesized_expression" and callee.named_child_count:
            callee = callee.named_child(0) or callee
        is_define = callee.type == "identifier" and callee.text == b"define"
        return node.type != "arguments" or is_define or self.term_rule(callee).kind == "lambda"


@register_language("typescript")
class TypeScript(JavaScript):
    """TypeScript, with TSX."""

    title = "TypeScript"
    suffixes = (".ts", ".mts", ".cts", ".tsx")
    interpreters = ("ts-node", "tsx", "deno", "bun")
    grammars = _TYPESCRIPT
    repairs = (
        (r"(?:(?<=<)|(?<=, )|(?<=\s\s))(in out|in|out)(?= _?[A-Z])", " "),  # the variance of a type parameter
        (r"(?<![(<\[,;=:|&]\n)(?<!=>\n)(?<=\n)[ \t](?=[ \t]*+<([A-Z\n]|const ))", ";"),  # before `<T>(a: T): T`
    )
    dialect_of = "javascript"
