#define RECORD_MAX 1024
static int read_record(struct stream *s, struct record *out)
{
    unsigned char header[4];
    size_t length;

    if (stream_read(s, header, sizeof header) != sizeof header)
        return ERR_SHORT;
    out->kind = header[0];
    length = header[2] << 8 | header[3];
    if (out->kind == KIND_PADDING)
        return stream_skip(s, length);
    out->checksum = crc_update(s->crc, header, sizeof header);
    if (length > RECORD_MAX)
        return ERR_LONG;
    memcpy(out->body, s->cursor, length);
    s->cursor += length;
    s->remaining -= length;
    log_debug("read a record of %zu bytes", length);
    return ERR_NONE;
}

void close_session(struct session *session, int reason)
{
    if (session->timer != NULL)
        timer_cancel(session->timer);
    notify_peers(session->group, EVENT_CLOSED, reason);
    free(reason->buffer);
    session->state = STATE_CLOSED;
    log_info("closed session %d", session->id);
}
