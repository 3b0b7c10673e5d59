"""Wrong calls. Each checker must report every line that ends in `# wrong`, and no other."""

import minigraph as mg

x = mg.constant([[1.0, 2.0]])
weight = mg.get_variable("weight", [2])


@mg.function
def double(x: mg.Tensor) -> mg.Tensor:
    return 2 * x


# Dtypes
mg.zeros([2], dtype="flaot32")  # wrong
mg.constant(1.0, dtype=3)  # wrong
mg.cast(x, str)  # wrong
mg.placeholder(None)  # wrong
mg.layers.Dense(10, dtype="flaot32")  # wrong

# Types of arguments
mg.tanh("x")  # wrong
mg.tanh(None)  # wrong
mg.tanh({"x": x})  # wrong
mg.math.log("x")  # wrong
print(x + "x")  # wrong
mg.reduce_sum(x, axis=1.5)  # wrong
mg.placeholder(mg.float32, "batch")  # wrong
mg.placeholder(mg.float32, [None, 2.5])  # wrong
mg.identity(x, name=3)  # wrong
mg.layers.Dense("ten")  # wrong
mg.layers.Dense(10, activation="rleu")  # wrong
mg.layers.Dense(10, kernel_initializer="glorot")  # wrong
mg.layers.Dense(10)("x")  # wrong
mg.train.AdamOptimizer("fast")  # wrong

# Keywords
mg.reduce_sum(x, keepdim=True)  # wrong
mg.random.normal([2], std=1.0)  # wrong
mg.layers.Dense(10, activaton="relu")  # wrong
mg.layers.dense(x, 10, activaton="relu")  # wrong
mg.layers.batch_normalization(x, trainig=True)  # wrong
mg.Session().run(x, feed={})  # wrong
mg.function(double, signature=[])  # wrong

# Methods
x.nump()  # wrong
(x * 2).nump()  # wrong
mg.cast(x, mg.int32).nump()  # wrong
mg.layers.Dense(10)(x).nump()  # wrong
double(x).nump()  # wrong
x.T.reshap(2)  # wrong
weight.mean(axs=0)  # wrong
x[[0]].argmin(1.5)  # wrong
mg.TensorArray(mg.float32, 1).write(0, x).stak()  # wrong
weight.asign([1.0, 2.0])  # wrong
with mg.Session() as session:
    session.rnu(x)  # wrong
with mg.GradientTape() as tape:
    tape.gradients(x, weight)  # wrong

# Names
mg.reduce_summ(x)  # wrong
mg.nn.rleu(x)  # wrong
mg.image.resise(x, [2, 2])  # wrong
mg.linalg.inverse(x)  # wrong
mg.summary.scaler("x", x)  # wrong
