/* An example for `fedvul demo`: cobalt-bank's copy of an invented parser that several organisations vendor. */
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

int NextField(struct tlv_reader *source, struct tlv *item)
{
    if (source->left < TLV_HEADER)
    {
        return TLV_END;
    }
    item->tag = source->at[0];
    item->length = source->at[1];
    if (item->length > source->left - TLV_HEADER)
    {
        return TLV_BAD;
    }
    item->value = source->at + TLV_HEADER;
    source->at += TLV_HEADER + item->length;
    source->left -= TLV_HEADER + item->length;
    return TLV_OK;
}
