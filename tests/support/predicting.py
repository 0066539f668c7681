"""Models for the tests of prediction."""

import runpy

# Its weights are worked out and not trained: the second layer reads each class off the first.
CLASSIFIER = """
def data():
    rng = np.random.RandomState(1)
    labels = rng.randint(4, size=1500)
    return (np.eye(4)[labels] + 0.1 * rng.randn(1500, 4)).astype("float32"), labels

def dense(name, weight, bias=0, **options):
    layer = nn.Dense(len(weight), in_units=len(weight[0]), prefix=f"{name}_", **options)
    layer.initialize()
    layer.weight.set_data(mx.nd.array(weight))
    layer.bias.set_data(mx.nd.zeros(len(weight)) + mx.nd.array([bias]).reshape(-1))
    return layer

def model():
    net = nn.HybridSequential()
    net.add(*layers())
    return net
"""
SOUND = (
    CLASSIFIER
    + """
def layers():
    return dense("first", np.eye(4), activation="relu"), dense("last", 3 * np.eye(4))
"""
)
# One unit is 10,000 times as large as the others and is then ignored. In int8, it leaves no digits for them.
RUINED_BY_INT8 = (
    CLASSIFIER
    + """
def layers():
    widening = dense("widening", np.eye(5, 4), bias=[0, 0, 0, 0, 10000], activation="relu")
    narrowing = dense("narrowing", np.eye(4, 5), activation="relu")
    plain = [dense(f"plain{number}", np.eye(4), activation="relu") for number in range(3)]
    return plain[0], widening, narrowing, *plain[1:], dense("last", 3 * np.eye(4))
"""
)


def of_operators(body, shape, imports=""):
    """A model file whose network is the body of a hybrid_forward, after one convolution or dense layer."""
    first = f"nn.Conv2D({shape[0]}, 1)" if len(shape) == 3 else f"nn.Dense({shape[-1]}, flatten=False)"
    return f"""{imports}
def data():
    return np.random.RandomState(1).randn(40, *{shape}).astype("float32")

class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__(prefix="net_")
        with self.name_scope():
            self.first = {first}
            self.vector = self.params.get("vector", shape=({shape[0]},), init=mx.init.Uniform(1))

    def hybrid_forward(self, F, x, vector):
        x = self.first(x)
        return {body}

model = Net
"""


def loaded(files, folder):
    """The `predict` of an export, from the files that a match hands over."""
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return runpy.run_path(str(folder / "load.py"))["predict"]
