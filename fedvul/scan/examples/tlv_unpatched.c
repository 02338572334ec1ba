/* An example for `fedvul demo`: birch-media's copy of an invented parser that several organisations vendor. */
#include <stddef.h>

enum { TLV_BAD = -1, TLV_END, TLV_OK, TLV_HEADER };

struct tlv_reader {
    const unsigned char *at;
    size_t left;
    unsigned fields;
};

struct tlv {
    unsigned tag;
    size_t length;
    const unsigned char *value;
};

/* Flawed: a field can claim more bytes than are left. amber-routers has fixed this in its own copy. */
int bm_next_field(struct tlv_reader *r, struct tlv *out) {
    if (r->left < TLV_HEADER) {
        return TLV_END;
    }
    r->fields++;
    out->tag = r->at[0];
    out->length = r->at[1];
    out->value = r->at + TLV_HEADER;
    r->at += TLV_HEADER + out->length;
    r->left -= TLV_HEADER + out->length;
    return TLV_OK;
}
