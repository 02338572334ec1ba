from xml.etree.ElementTree import parse


def load(path):
    return parse(path)
