"""Slow code with the advice that it should get, and healthy code that looks like it.

A comment ``# !`` marks the line that the advice is about.
"""

SETUP = """
import copy, dataclasses, gc, hashlib, math, time
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
df = pd.DataFrame({"key": np.arange(4000) % 200, "a": rng.random(4000), "b": rng.random(4000)})
few, wide = df.head(8), pd.DataFrame(rng.random((2000, 300)))
arr, grid, big = rng.random(300_000), rng.random((500, 500)), rng.random(1_000_000)
ids = list(range(4000))
pieces = [df.head(500)] * 200
names = np.array([f"city {n}" for n in range(300)], object)
boxed = pd.DataFrame({"x": big, "n": pd.Series(big, dtype=object)})
boxed["city"] = pd.Series(names[np.arange(len(big)) % 300], dtype=object)
typed = boxed.astype({"n": float, "city": "category"})
"""

SLOW = {
    "iterrows": ("row_loop", "t = 0\nfor _, row in df.iterrows():  # !\n    t += row['a'] * row.b"),
    "iterrows in a comprehension": ("row_loop", "t = [r['a'] for _, r in df[df.a > 0].iterrows()]  # !"),
    "iterrows in a function": (
        "row_loop",
        "def f(frame):\n    for n, (_, r) in enumerate(frame.iterrows()):  # !\n        r['a']\nf(df)",
    ),
    "apply by row": ("row_loop", "t = df.apply(lambda r: r['a'] * r['b'], axis=1)  # !"),
    "apply by row with a function": (
        "row_loop",
        "def f(r):\n    return r['a'] + r['b'] + r['key']\nt = df.apply(f, axis='columns')  # !",
    ),
    "iloc": ("row_loop", "t = 0\nfor i in range(len(df)):\n    t += df.iloc[i]['a']  # !"),
    "loc with a column": ("row_loop", "for i in df.index:\n    t = df.loc[i, 'a']  # !"),
    "a column's items": ("row_loop", "t = [df['a'][i - 1] for i in range(1, len(df))]  # !"),
    "writing cells": ("row_loop", "t = df.copy()\nfor i in range(1000):\n    t.loc[i, 'a'] = i / 2  # !"),
    "indexing in a helper": (
        "row_loop",
        "def f(i):\n    return df.a.iloc[i]  # !\nt = [f(i) for i in range(4000)]",
    ),
    "elements": ("element_loop", "t = 0.0\nfor x in arr:  # !\n    if x > 0.5:\n        t += x * x"),
    "elements by index": (
        "element_loop",
        "def f(a):\n    out = np.empty_like(a)\n    for i in range(1, len(a)):  # !\n"
        "        out[i] = abs(a[i] - a[i - 1])\nf(arr)",
    ),
    "elements of a grid": (
        "element_loop",
        "t = 0\nfor i in range(500):\n    for j in range(grid.shape[1]):  # !\n        t += grid[i, j]",
    ),
    "elements in a comprehension": ("element_loop", "t = [math.sqrt(x) * y for x, y in zip(arr, arr)]  # !"),
    "elements of a column": ("element_loop", "t = sum(x * x for x in boxed['x'].to_numpy())  # !"),
    "concat": (
        "growth_in_loop",
        "t = df\nfor piece in pieces:\n    t = pd.concat([t, piece]).reset_index(drop=True)  # !",
    ),
    "np.append": ("growth_in_loop", "t = np.empty(0)\nfor i in range(20_000):\n    t = np.append(t, i)  # !"),
    "concatenate under another name": (
        "growth_in_loop",
        "from numpy import concatenate as j\nt = grid\nfor i in range(600):\n    t = j((t, grid[:1]))  # !",
    ),
    "adding lists": ("growth_in_loop", "t = []\nfor i in range(9000):\n    t = t + [i]  # !"),
    "adding rows": ("growth_in_loop", "t = few.copy()\nfor i in range(300):\n    t.loc[len(t)] = 1  # !"),
    "in a list": (
        "list_search",
        "seen = []\nfor x in ids:\n    if x not in seen:  # !\n        seen.append(x)",
    ),
    "in a list in a comprehension": ("list_search", "t = [x for x in range(5000) if x in ids]  # !"),
    "in a list in a callback": ("list_search", "t = df['a'].map(lambda x: x in ids)  # !"),
    "in an attribute": (
        "list_search",
        "class C:\n    def f(self):\n        self.known, n = ids, 0\n        for x in range(5000):\n"
        "            n += x in self.known  # !\nC().f()",
    ),
    "index": ("list_search", "t = [ids.index(x) for x in ids]  # !"),
    "collecting in a loop": (
        "garbage_collection",
        "for _ in range(4):\n    gc.unfreeze(), gc.collect()  # !",
    ),
    "copying": ("large_copy", "huge = np.zeros(8_000_000)\nfor _ in range(5):\n    t = huge.copy()  # !"),
    "boxed numbers": ("object_column", "for _ in range(3):\n    t = boxed['n'] * 2  # !"),
    "boxed strings": ("object_column", "for _ in range(3):\n    t = boxed[boxed.city == 'city 7']  # !"),
    "grouping by boxed strings": (
        "object_column",
        "for _ in range(3):\n    t = boxed.groupby('city')['x'].sum()  # !",
    ),
}

HEALTHY = {
    "in a set": "seen = set()\nfor x in range(300_000):\n    if x not in seen:\n        seen.add(x)",
    "in a dict, under a list's name": "ids = dict.fromkeys(ids)\nt = [x for x in range(500_000) if x in ids]",
    "an array's elements in a set": "known, v = set(ids), arr\nt = [x in known for x in v]",
    "in a short list": "short = [1, 2, 3]\nt = [x for x in range(500_000) if x in short]",
    "in a list, at its front": "t = 0\nfor i in range(300_000):\n    k = i % 4\n    t += k in ids",
    "in a column's index": "s = df['a']\nt = [x for x in range(100_000) if x in s]",
    "one search": "long = ids * 500\nt = -1 in long",
    "a search beside real work": "for x in range(3000, 3020):\n    if x in ids:\n        t = np.sort(arr)",
    "a search beside an inner loop": (
        "for x in range(3000, 3020):\n    if x in ids:\n        for j in range(50_000):\n            t = -j"
    ),
    "list.append": "t = []\nfor i in range(500_000):\n    t.append(i)",
    "extending a list": "t = []\nfor i in range(300_000):\n    t += [i]",
    "adding numbers": "t = 0\nfor i in range(500_000):\n    t = t + i",
    "one concat": "t = pd.concat(pieces * 3)",
    "concat of fresh pieces": "for piece in pieces:\n    t = pd.concat([few, piece])",
    "concat after a fresh start": "for n in range(300):\n    t = df.head(n)\n    t = pd.concat([t, few])",
    "a sliding window": "t = arr\nfor i in range(300):\n    t = np.concatenate([t[1:], arr[:1]])",
    "growth beside work": "t = arr[:0]\nfor i in range(30):\n    t = np.append(t, np.sort(arr)[0])",
    "growth beside work in Python": (
        "t = arr[:2000]\nfor i in range(60):\n    n = sum(j for j in range(50000))\n    t = np.append(t, n)"
    ),
    "a few rows": "for _ in range(200):\n    for _, row in few.iterrows():\n        t = row['a']",
    "a few rows by index": "for _ in range(200):\n    for i in range(8):\n        t = few.iloc[i]",
    "rows that wait": "for _, row in df.head(100).iterrows():\n    time.sleep(0.003)",
    "rows with real work": "t = df.head(120).apply(lambda r: np.sort(arr[:100_000])[0], axis=1)",
    "itertuples": "t = [r.a * r.b for _ in range(20) for r in df.itertuples()]",
    "columns": "t = [wide[c].sum() for c in wide.columns]",
    "columns by position": "t = [wide.iloc[:, j] for j in range(300)]",
    "chunks": "for i in range(3000):\n    t = df.iloc[i : i + 10]",
    "masks": "t = [df.loc[df['key'] == k] for k in range(200)]",
    "apply by column": "t = wide.apply(lambda c: c[0] + c[1])",
    "apply by group": "t = df.groupby('key')[['a', 'b']].apply(lambda g: g['a'].max() - g['b'].min())",
    "a sum along rows": "t = wide.sum(axis=1)",
    "a list's elements": "values, t = arr.tolist(), 0\nfor i in range(len(values)):\n    t += values[i]",
    "a grid's rows": "t = [row.sum() for _ in range(20) for row in grid]",
    "elements with array work": "t = [(arr > x).sum() for x in arr[:1000].copy()]",
    "elements with small array work": "v, w = arr[:20_000], arr[:50]\nfor x in v:\n    t = w * x + w",
    "elements with native work": (
        "v = arr[:1000]\nfor x in v:\n    t = hashlib.pbkdf2_hmac('sha1', b'', b'', 200 + int(x))"
    ),
    "elements with an inner loop": "v = arr[:1000]\nfor x in v:\n    for j in range(999):\n        t = -j",
    "a class of one's own": (
        "class Rows:\n    def iterrows(self):\n        return range(500_000)\n"
        "for t in Rows().iterrows():\n    pass"
    ),
    "small copies": "for _ in range(300):\n    t = arr.copy()",
    "a conversion": "huge = np.zeros(8_000_000)\nt = np.array(huge, dtype='f4')",
    "typed columns": "t = typed.groupby('city')['n'].sum(), typed[typed.city == 'city 7']",
    "another column than the boxed one": "t = boxed['x'].sort_values()",
    "converting boxed columns": "t = boxed['city'].astype('category'), pd.to_numeric(boxed['n'])",
    "arrays": "t = np.sort(big) @ big",
}
