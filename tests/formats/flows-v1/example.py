import os


def clean():
    name = input()
    os.system("rm " + name)
