"""Java's methods and constructors are its functions. Its fields' values and static blocks are the top level."""

import re

from tree_sitter import Node

from fedvul.analysis.grammar.language import GrammarLanguage
from fedvul.analysis.grammar.rules import Frame, Rule, rule_of
from fedvul.analysis.language import register_language
from fedvul.analysis.names import words

_FIELD = re.compile(r"\b(?:private|protected|public)\s++(?:(?:static|final)\s++){0,2}([A-Z]\w*+)\s++(\w++)\s*+;")


@register_language("java")
class Java(GrammarLanguage):
    """Java, up to version 21."""

    title = "Java"
    suffixes = (".java",)
    grammars = ("tree_sitter_java.language",)
    frames = (
        Frame("class A { A a = ", "; }", r"\s*+(\(|[\w$]++\s*+->)"),
        Frame("class A {", "}", r"(?!\s*+(package|import)\b)"),
    )

    statements = {
        **dict.fromkeys(
            words("""program block constructor_body class_body interface_body enum_body enum_body_declarations
                     annotation_type_body static_initializer switch_block finally_clause resource_specification"""),
            "block",
        ),
        "labeled_statement": "label 0 1",
        **dict.fromkeys(
            words("""class_declaration interface_declaration enum_declaration record_declaration
                     annotation_type_declaration"""),
            "class name body",
        ),
        **dict.fromkeys(
            words("method_declaration constructor_declaration compact_constructor_declaration"),
            "function parameters body",
        ),
        "synchronized_statement": "with parenthesized_expression body",
        "if_statement": "if condition consequence alternative",
        "while_statement": "while condition body",
        "for_statement": "for init condition update body",
        "enhanced_for_statement": "foreach name value body",
        "do_statement": "do body condition",
        "switch_expression": "switch condition body",
        "switch_block_statement_group": "case switch_label *",
        "switch_rule": "arm switch_label *",
        **dict.fromkeys(
            ("try_statement", "try_with_resources_statement"), "try body catch_clause finally_clause resources"
        ),
        "catch_clause": "catch catch_formal_parameter body",
        "return_statement": "return",
        "throw_statement": "throw",
        "break_statement": "break",
        "continue_statement": "continue",
    }
    terms = {
        **dict.fromkeys(("identifier", "type_identifier", "this", "super"), "name"),
        **dict.fromkeys(
            words("""decimal_integer_literal hex_integer_literal octal_integer_literal binary_integer_literal
                     decimal_floating_point_literal hex_floating_point_literal"""),
            "number",
        ),
        **dict.fromkeys(("null_literal", "true", "false"), "constant"),
        **dict.fromkeys(("string_literal", "character_literal"), "string"),
        "field_access": "member object field",
        "scoped_type_identifier": "member 0 1",
        "array_access": "index array index",
        "method_invocation": "method object name arguments",
        "explicit_constructor_invocation": "call constructor arguments",
        "object_creation_expression": "new type arguments+class_body",
        "assignment_expression": "assign left right",
        **dict.fromkeys(
            words("local_variable_declaration field_declaration constant_declaration spread_parameter"),
            "splice variable_declarator modifiers+type",
        ),
        **dict.fromkeys(("variable_declarator", "resource"), "declare name value type"),
        **dict.fromkeys(
            ("formal_parameter", "catch_formal_parameter"), "declare name - modifiers+type+catch_type+dimensions"
        ),
        "binary_expression": "binary",
        **dict.fromkeys(("unary_expression", "update_expression"), "unary 0"),
        "assert_statement": "unary 0 1",
        "type_pattern": "declare 1 - 0",
        "enum_constant": "new name arguments+body",
        "ternary_expression": "conditional condition consequence alternative",
        "cast_expression": "cast value type",
        "lambda_expression": "lambda parameters body",
        "array_initializer": "list",
        **dict.fromkeys(("parenthesized_expression", "generic_type"), "group 0"),
        **dict.fromkeys(
            words("expression_statement argument_list formal_parameters inferred_parameters switch_label"), "splice"
        ),
        **dict.fromkeys(words("import_declaration package_declaration modifiers receiver_parameter"), "skip"),
    }

    keywords = words("""
        abstract assert boolean break byte case catch char class continue default do double else enum extends false
        final finally float for if implements import instanceof int interface long native new null package private
        protected public return short static super switch synchronized this throw throws transient true try var void
        volatile while
    """)
    library_names = words("""
        String Object Integer Long Boolean Math System Runtime Class Thread StringBuilder StringBuffer List ArrayList
        Map HashMap Set HashSet Arrays Collections Objects Optional Pattern File Files Path Paths URL URI InputStream
        OutputStream FileInputStream FileOutputStream ObjectInputStream ProcessBuilder Connection Statement
        PreparedStatement ResultSet HttpServletRequest HttpServletResponse Exception IOException RuntimeException
        IllegalArgumentException IllegalStateException Override out err
    """)
    library_functions = words("""
        main equals equalsIgnoreCase hashCode toString valueOf format length size isEmpty get put add remove contains
        containsKey append substring indexOf startsWith endsWith replace replaceAll split trim matches compile
        toLowerCase toUpperCase getBytes parseInt parseLong print println read readLine readObject write close exec
        getRuntime execute executeQuery executeUpdate prepareStatement createStatement getParameter getHeader
        getInputStream getWriter sendRedirect getName getCanonicalPath resolve normalize exists forName invoke
        newInstance getProperty getenv setFeature parse stream map filter collect
    """)
    risky_calls = tuple(
        """
        exec processbuilder execute* prepare* create*query query* file file*stream file*er resolve readobject load*
        parse* unmarshal fromxml forname invoke newinstance eval* print* write* sendredirect url open* copy* format
        """.split()  # noqa: SIM905
    )
    input_calls = ("getparameter*", "getheader*", "getcookies", "getquerystring", "getinputstream", "read*", "getenv")

    def preamble(self, text: str) -> str:
        """A field's class tells which library its methods belong to."""
        return "\n".join(f"{name} = {type_};" for type_, name in _FIELD.findall(text) if type_ != "String")

    def term_rule(self, node: Node) -> Rule:
        if (type_ := node.type) == "instanceof_expression" and node.child_by_field_name("name"):
            return rule_of("declare name left right")
        return rule_of(self.terms.get(type_, "other"))
