int stale(struct item *p)
{
    int n;
    item_drop(p);n = p->size;
    return n;
}
int in_time(struct item *p)
{
    int n;
    n = p->size;item_drop(p);
    return n;
}
int logs(struct item *p)
{
    int n;
    item_log(p);n = p->size;
    return n;
}
int overflows(char *s)
{
    char b[8];
    char *t = getenv("A");  put_text(b, t);
    return 0;
}
int finds(char *s)
{
    char b[8];
    char *t = getenv("A");  find_text(b, t);
    return 0;
}
int unheard_of(struct item *p)
{
    int n;
    item_show(p);n = p->size;
    return n;
}
int plain(char *s)
{
    char b[8];
    strcpy(b, s);
    return 0;
}
