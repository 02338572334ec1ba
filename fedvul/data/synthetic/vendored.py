"""The demo's organisations vendor one invented parser, and the first of them has fixed a flaw in its copy.

The fix is no part of the corpus, so no model learns from it. It has no advisory, and so no id.
"""

from fedvul.data.synthetic.organisations import ORGANISATIONS

_FIXED = """int tlv_next(struct tlv_reader *reader, struct tlv *field)
{
	if (reader->left < TLV_HEADER)
		return TLV_END;
	field->tag = reader->at[0];
	field->length = reader->at[1];
	if (field->length > reader->left - TLV_HEADER)
		return TLV_BAD;
	field->value = reader->at + TLV_HEADER;
	reader->at += TLV_HEADER + field->length;
	reader->left -= TLV_HEADER + field->length;
	return TLV_OK;
}
"""
_CHECK = "\tif (field->length > reader->left - TLV_HEADER)\n\t\treturn TLV_BAD;\n"

#: This is a row of a table of fixes.
FIX = {
    "func_before": _FIXED.replace(_CHECK, ""),
    "func_after": _FIXED,
    "cwe": "CWE-125",
    "project": ORGANISATIONS[0].name,
    "path": "vendor/tlv.c",
}
