"""What a browser would show of a page."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.sources = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.sources += [value[:16] for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
