"""Visits `page_site` as many people, and compares each response with the one that it gives uncached."""

import itertools
import json
import random
import re
import string
from collections import Counter
from dataclasses import dataclass, field, replace
from http.cookies import SimpleCookie

TOKEN = re.compile(r'(?<=name="csrfmiddlewaretoken" value=")\w+')
# The last two differ only in how a body was sent.
UNCOMPARED = {"cache-status", "etag", "date", "set-cookie", "content-length", "transfer-encoding"}
WORLD = {
    "plan": "free",
    "roles": {},
    "secret": "a",
    "is_open": True,
    "flag": 0,
    "offset": 0,
    "tenant": "public",
    "address": "10.0.0.1",
    "theme": None,
    "request": 0,
    "is_cached": True,
}
GRANT = """INSERT INTO auth_user_user_permissions (user_id, permission_id)
    SELECT u.id, p.id FROM auth_user u, auth_permission p
    WHERE codename = 'add_story' ON CONFLICT DO NOTHING"""


class DifferenceError(AssertionError):
    pass


@dataclass(frozen=True)
class Visitor:
    headers: dict = field(default_factory=dict)
    cookies: dict = field(default_factory=dict)
    address: str = "10.0.0.1"
    tenant: str = "public"


def ask(client, path, visitor=None, method="GET", data=None, **facts):
    visitor = visitor or Visitor()
    own = {"address": visitor.address, "tenant": visitor.tenant, "theme": visitor.headers.get("X-Theme")}
    headers = {"X-World": json.dumps(WORLD | own | facts), **visitor.headers}
    if visitor.cookies:
        headers["Cookie"] = "; ".join(f"{name}={value}" for name, value in visitor.cookies.items())
    client.cookies.clear()
    return client.request(method, f"/{path}", headers=headers, data=data)


def is_hit(response):
    return response.headers.get("Cache-Status") == "pgfresh; hit"


def cookies_of(response):
    jars = map(SimpleCookie, response.headers.get_list("set-cookie"))
    return {name: morsel.value for jar in jars for name, morsel in jar.items()}


def log_in(client, name, cart="tea"):
    return {"sessionid": cookies_of(ask(client, f"log-in/{name}?cart={cart}"))["sessionid"]}


def shown(response):
    headers = sorted(pair for pair in response.headers.multi_items() if pair[0] not in UNCOMPARED)
    return response.status_code, TOKEN.sub("", response.text), headers, sorted(cookies_of(response))


class Tour:
    """Each round warms one page for one visitor, and then changes one thing at a time."""

    def __init__(self, client, execute, site, seed):
        """`execute` runs SQL as another program would. `site` is what `fill.py` prints."""
        self.client, self.execute, self.site = client, execute, site
        self.random, self.numbers = random.Random(seed), itertools.count(1)
        self.facts = {"signed": site["signed"]}
        self.hits = Counter()

    def word(self, length=6):
        return "".join(self.random.choices(string.ascii_letters, k=length))

    def compare(self, path, visitor):
        self.facts["request"] = next(self.numbers)
        ours = ask(self.client, path, visitor, **self.facts)
        theirs = ask(self.client, path, visitor, **self.facts, is_cached=False)
        if shown(ours) != shown(theirs):
            status = ours.headers.get("Cache-Status")
            raise DifferenceError(f"/{path} ({status}) for {visitor}:\n{shown(ours)}\n{shown(theirs)}")
        for token in TOKEN.findall(ours.text):
            secret = cookies_of(ours)["csrftoken"]
            if [self.accepts(token, each) for each in (secret, self.word(32))] != [True, False]:
                raise DifferenceError(f"/{path} has a token that is not for its visitor alone.")
        self.hits[path] += is_hit(ours)
        return is_hit(ours)

    def accepts(self, token, secret):
        visitor = Visitor(cookies={"csrftoken": secret})
        return ask(self.client, "post", visitor, "POST", {"csrfmiddlewaretoken": token}).status_code == 200

    def warm(self, path, visitor):
        for _ in range(6 if path in self.site["cached"] else 3):
            if self.compare(path, visitor):
                return

    def changes(self):
        """Each takes a visitor, and gives the next."""

        def header(name, *values):
            return lambda v: replace(v, headers=v.headers | {name: self.other(v.headers.get(name), values)})

        def cookies(make):
            return lambda visitor: replace(visitor, cookies=visitor.cookies | make())

        def fact(name, make):
            return lambda visitor: self.facts.update({name: make()}) or visitor

        def sql(make):
            return lambda visitor: (self.execute(make()), visitor)[1]

        users = ["editor", "reader", "nobody"]
        return [
            header("User-Agent", "Firefox", "Safari"),
            header("X-Theme", "dark", "light"),
            header("Accept-Language", "de", "en"),
            header("Authorization", "Bearer editor", "Bearer reader"),
            cookies(lambda: {"tracker": self.word()}),
            cookies(lambda: {"csrftoken": self.word(32)}),
            cookies(lambda: {"messages": self.site["message"]}),
            cookies(lambda: log_in(self.client, self.random.choice(users), self.word())),
            lambda _: Visitor(),
            lambda visitor: replace(visitor, address=f"10.0.0.{next(self.numbers) % 250}"),
            lambda visitor: replace(visitor, tenant=self.other(visitor.tenant, ["public", "acme"])),
            fact("plan", self.word),
            fact("secret", self.word),
            fact("flag", self.word),
            fact("offset", lambda: next(self.numbers)),
            fact("roles", lambda: {name: self.word() for name in ("editor", "reader", "")}),
            fact("is_open", lambda: not self.facts.get("is_open", True)),
            sql(lambda: f"UPDATE news_story SET headline = '{self.word()}' WHERE NOT is_draft"),
            sql(lambda: f"UPDATE acme.news_story SET headline = '{self.word()}'"),
            sql(lambda: f"UPDATE news_banner SET text = '{self.word()}'"),
            sql(lambda: self.random.choice([GRANT, "DELETE FROM auth_user_user_permissions"])),
            sql(lambda: "UPDATE django_session SET expire_date = now()"),
        ]

    def other(self, present, values):
        return self.random.choice([value for value in values if value != present])

    def round(self, path, count=None):
        """With no `count`, it makes every kind of change."""
        changes, visitor = self.changes(), Visitor()
        self.facts["is_open"] = True
        if self.random.random() < 0.5:
            user = self.random.choice(["editor", "reader"])
            visitor = Visitor({"Authorization": f"Bearer {user}"}, log_in(self.client, user))
        for change in self.random.sample(changes, count or len(changes)):
            self.warm(path, visitor)
            changed = change(visitor)
            self.compare(path, changed)
            if "messages" not in changed.cookies:  # with which no page that lists them would be stored
                visitor = changed
            if not self.facts["is_open"]:
                self.facts["is_open"] = True
