from html.parser import HTMLParser

HOSTILE = '</title><script>alert("x")</script>{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        assert not {"src", "href"} & dict(attributes).keys()
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text.strip())
