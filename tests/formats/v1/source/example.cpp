int greet(char *name) {
    char line[8];
    strcpy(line, name);
    return puts(line);
}

int total(int *items, int count) {
    int sum = 0;
    for (int i = 0; i < count; i++)
        sum += items[i];
    return sum / count;
}

void Pool::drop(Item *item) {
    free(item);
    if (item->next)
        log_line("dropped %s", item->name);
}
