void set_name(const char *name)
{
    char copy[16];
    strcpy(copy, name);
    puts(copy);
}
