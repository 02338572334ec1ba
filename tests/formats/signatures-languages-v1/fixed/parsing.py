from defusedxml.ElementTree import parse


def load(path):
    return parse(path)
