import zlib


def even(responses, problems):
    return [zlib.crc32((text + one.question).encode()) % 2 == 0 for text, one in zip(responses, problems, strict=True)]


def length(completions, **_):
    return [len(text.encode()) / 8 for text in completions]
