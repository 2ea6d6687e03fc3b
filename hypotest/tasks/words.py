"""Words for the generators. After a space, each is one token for GPT-2, Pythia and SmolLM2."""

# ruff: noqa: SIM905

NAMES = """
Aaron Adam Alan Alex Alice Amy Andrew Anna Anthony Ben Brian Carl Charles Chris Daniel David Edward Emily Emma Eric
Frank George Helen Henry Jack James Jane Jason Jennifer John Jonathan Joseph Karen Kate Kevin Laura Linda Lisa Lucy
Maria Mark Martin Mary Matthew Michael Nancy Paul Peter Rachel Richard Robert Ruth Ryan Sam Sarah Scott Simon Steven
Susan Thomas Tom William
""".split()

WOMEN = "Alice Amy Anna Emily Emma Helen Jane Karen Kate Laura Lisa Mary Sarah".split()
MEN = "Adam Ben Brian David Eric Frank George Henry James John Mark Paul Tom".split()

PLACES = """
store park school office station garden library hospital market beach museum restaurant
""".split()

OBJECTS = """
drink book ring key letter ball snack ticket pen gift bottle basket
""".split()

EVENTS = """
war reign siege drought dynasty voyage expedition famine campaign conflict rebellion construction occupation journey
alliance plague dispute treaty trial marriage partnership migration blockade rivalry revolt crisis project
experiment
""".split()

NOUNS = """
apple river stone window candle tiger pencil mountain silver butter engine forest jacket ladder mirror needle ocean
pepper rabbit saddle table valley wagon yellow anchor bridge castle desert eagle feather guitar hammer island jungle
kitchen lemon magnet nurse orange palace queen rocket shadow thunder uncle village winter bread cloud dragon farmer
glass horse iron judge knife lamp money night onion paper radio salt train voice water animal brush cheese doctor
finger grape honey insect king leaf metal nest oil piano rope sugar tower wheel wolf button carpet circle coffee
cotton drum flag flower fork gate hill ink lake milk moon pocket rain sand sheep shirt smoke snow soap spoon storm
""".split()
