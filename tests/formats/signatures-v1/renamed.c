static int v_read_record(struct stream *v_s, struct record *v_out)
{
    unsigned char v_header[4];
    size_t v_length;

    if (v_stream_read(v_s, v_header, sizeof v_header) != sizeof v_header)
        return ERR_SHORT;
    v_out->kind = v_header[0];
    v_length = v_header[2] << 8 | v_header[3];
    if (v_out->kind == KIND_PADDING)
        return v_stream_skip(v_s, v_length);
    v_out->checksum = v_crc_update(v_s->crc, v_header, sizeof v_header);
    memcpy(v_out->body, v_s->cursor, v_length);
    v_s->cursor += v_length;
    v_s->remaining -= v_length;
    v_log_debug("read a record of %zu bytes", v_length);
    return ERR_NONE;
}

void v_close_session(struct session *v_session, int v_reason)
{
    if (v_session->timer != NULL)
        timer_cancel(v_session->timer);
    notify_peers(v_session->group, EVENT_CLOSED, v_reason);
    free(v_session->buffer);
    v_session->state = STATE_CLOSED;
    log_info("closed session %d", v_session->id);
}
