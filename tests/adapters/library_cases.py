"""For each adapter, what the conformance test runs against the real library. All of it is source text."""

from typing import NamedTuple


class Change(NamedTuple):
    prepare: str
    change: str
    look: str
    """An expression with a plain value, which the change alters."""


class Cases(NamedTuple):
    setup: str
    reads: list[tuple[str, str]]
    """A value for ``x``, and an expression that only reads it."""
    equal: list[tuple[str, str]]
    different: list[tuple[str, str]]
    changes: tuple[Change, ...] = ()
    """To objects, settings and random streams."""
    blocked: tuple[tuple[str, str, str | None], ...] = ()
    """A value that cannot be saved, the words for it, and its kind of memory."""
    runs_once: tuple[tuple[str, str], ...] = ()
    """Code that must not be rerun, and words from the reason."""
    buffers: tuple[str, ...] = ()
    """Arrays of the float32 numbers 1, 2, 3 and 4."""
    allocated: str | None = None
    """Given one of the ``allocators`` as ``make``, an array of four numbers."""
    work: tuple[str, str] | None = None
    """Code that queues work, and an expression that tells without waiting whether it is done."""
    private: tuple[tuple[str, str], ...] = ()
    """An expression, and the private names that its value has."""
    elsewhere: str = ""
    """The classes and private names that only other releases or builds have."""


def seeded(seed, draw):
    return Change(seed, draw, draw)


CASES = {}

CASES["numpy"] = Cases(
    "import numpy as np, numpy.ma, tempfile",
    changes=(
        Change("x = np.arange(6.0).reshape(2, 3).T", "x[1] = -x[1]", "x.tolist()"),
        Change("x = np.ones(2)", "x[0] = 2; x.flags.writeable = False", "x.tolist(), x.flags.writeable"),
        Change("x = np.array([[1], None], object)", "x[0].append(2)", "str(x)"),
        Change("x = np.ma.array([1, 2], mask=[0, 0])", "x[0] = np.ma.masked", "x.tolist()"),
        Change("x = np.zeros(1, 'i4,f4')[0]", "x[0] = 3", "x.tolist()"),
        Change("x = np.random.default_rng(1)", "x.spawn(1)", "x.spawn(1)[0].random()"),
        seeded("x = np.random.default_rng(1)", "x.random()"),
        seeded("x = np.random.RandomState(1)", "x.normal()"),
        seeded("np.random.seed(1)", "np.random.rand()"),
        Change("np.seterr(over='warn')", "np.seterr(over='raise')", "np.geterr()"),
        Change("np.set_printoptions(8)", "np.set_printoptions(2)", "str(np.array([1 / 3]))"),
    ),
    reads=[("np.array([np.nan, 1.0])", "np.sort(x)"), ("np.busdaycalendar()", "x.weekmask")],
    equal=[
        ("np.array([[1.0, np.nan]])", "np.asfortranarray([[1.0, np.nan]], 'f4')"),
        ("np.ma.array([1, 2], mask=[0, 1])", "np.ma.array([1, 9], mask=[0, 1])"),
        ("np.float32(2)", "2.0"),
    ],
    different=[
        ("np.ones(2)", "np.ones((1, 2))"),
        ("np.ma.array([1, 2], mask=[0, 1])", "np.ma.array([1, 2], mask=[0, 0])"),
        ("np.busdaycalendar('1111100')", "np.busdaycalendar('1111110')"),
    ],
    blocked=(("np.memmap(tempfile.TemporaryFile(), mode='w+', shape=4)", "a writable memory map", "MAPPED"),),
    buffers=("np.array([[1, 2], [3, 4]], 'f4')",),
    allocated="make([0.0] * 4) if make is np.empty_like else make(4)",
    private=(
        ("np.random.mtrand", "_rand"),
        ("np.random.PCG64()", "_seed_seq"),
        ("np.memmap(tempfile.TemporaryFile(), mode='w+', shape=4)", "_mmap"),
    ),
)

CASES["pandas"] = Cases(
    "import numpy as np, pandas as pd, pandas.io.formats.style\n"
    "def frame(): return pd.DataFrame({'k': list('aba'), 'v': [1.0, 2.0, None]})",
    changes=(
        Change("x = frame()", "x.loc[0, 'v'] = 9", "x.to_csv()"),
        Change("x = frame()", "x.loc[0, 'k'] = 'z'", "x.to_csv()"),
        Change("x = frame()", "x['w'] = 1; del x['k']", "x.to_csv()"),
        Change("x = frame().set_index(['k', 'v'])", "x.index.names = ['p', 'q']", "x.to_csv()"),
        Change("x = pd.Series(list('ab'), dtype='category')", "x[0] = 'b'", "x.tolist()"),
        Change("x = pd.Series([1, None], dtype='Int64')", "x[1] = 2", "x.to_csv()"),
        Change(
            "pd.set_option('display.max_rows', 60)",
            "pd.set_option('display.max_rows', 3)",
            "pd.get_option('display.max_rows')",
        ),
    ),
    reads=[
        ("frame()", "x.groupby('k')['v'].sum()"),
        ("frame().set_index('k')", "x.loc['b']"),
        ("pd.Timestamp('2024-01-31')", "x + pd.offsets.MonthEnd()"),
    ],
    equal=[
        ("frame()", "pd.concat([frame()[:1], frame()[1:]])"),
        ("pd.Series([1, None], dtype='Int64')", "pd.Series([1.0, np.nan])"),
        ("pd.Series([0.0, 1.0], dtype='Sparse')", "pd.Series([0.0, 1.0])"),
        ("pd.MultiIndex.from_tuples([(1, 2)])", "pd.MultiIndex.from_product([[1, 5], [2]])[:1]"),
    ],
    different=[
        ("frame()", "frame().fillna(0)"),
        ("frame()", "frame().set_axis([2, 1, 0])"),
        ("pd.Index(['a'])", "pd.Index(['b'])"),
    ],
    private=(
        ("pd", "_libs _config"),
        ("pd._config.config", "_global_config"),
        ("frame()._mgr", "_blknos _blklocs _known_consolidated _is_consolidated"),
        ("frame()._mgr.blocks[0]", "_mgr_locs"),
        ("pd.Categorical([1])", "_ndarray"),
        ("pd.Index([1])", "_cache"),
    ),
    elsewhere="_item_cache",  # pandas 2
)

CASES["scipy"] = Cases(
    "import numpy as np, scipy.sparse as sp, scipy.sparse.linalg",
    changes=(
        Change("x = sp.csr_array(np.eye(2))", "x.data *= 2", "x.toarray().tolist()"),
        Change("x = sp.lil_matrix((2, 2))", "x[0, 1] = 1", "x.toarray().tolist()"),
    ),
    reads=[
        ("sp.linalg.splu(sp.csc_matrix(np.eye(2)))", "x.solve(np.ones(2))"),
        ("sp.csr_array(np.eye(2))", "x @ np.ones(2)"),
    ],
    equal=[("sp.coo_matrix(([1, 1, 0], ([0, 0, 1], [0, 0, 1])))", "sp.csc_array([[2, 0], [0, 0]])")],
    different=[("sp.csr_array([[1, 0]])", "sp.csr_array([[0, 1]])")],
    elsewhere="builtins.SuperLU scipy.SuperLU",  # each release has one of the two
)

CASES["sklearn"] = Cases(
    """
import numpy as np, sklearn
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KDTree
X = np.arange(12.0).reshape(6, 2); y = X[:, 0]
def search(y): return GridSearchCV(Ridge(), {'alpha': [1, 2]}, cv=2).fit(X, y)
""",
    changes=(
        Change("x = SGDRegressor(random_state=0).partial_fit(X, y)", "x.partial_fit(X, y)", "list(x.coef_)"),
        Change(
            "sklearn.set_config(assume_finite=False)",
            "sklearn.set_config(assume_finite=True)",
            "sklearn.get_config()",
        ),
    ),
    reads=[("KDTree(X)", "x.query(X)"), ("Ridge().fit(X, y)", "x.predict(X)")],
    equal=[("search(y)", "search(y)"), ("CountVectorizer().fit(['an ox'])",) * 2],
    different=[("search(y)", "search(-y)"), ("Ridge().fit(X, y)", "Ridge(9).fit(X, y)")],
    private=(
        ("sklearn.utils.parallel", "_get_threadpool_controller"),
        ("CountVectorizer().fit(['an ox'])", "_stop_words_id"),
    ),
)

CASES["polars"] = Cases(
    "import polars as pl",
    changes=(
        Change("x = pl.DataFrame({'a': [1, 2]})", "x.extend(x.clone()); x[0, 'a'] = 7", "x.rows()"),
        Change("x = pl.DataFrame({'a': [1, 2]})", "x.columns = ['b']", "x.columns"),
        Change("x = pl.Series([1, 2])", "x[0] += 1", "x.to_list()"),
    ),
    reads=[
        ("pl.DataFrame({'a': [2.0, float('nan'), None]})", "x.sort('a')"),
        ("pl.LazyFrame({'a': [1]}), pl.col('a') + 1", "x[0].select(x[1]).collect()"),
    ],
    equal=[
        ("pl.DataFrame({'a': [1, None]})", "pl.DataFrame({'a': [0, 1, None]})[1:]"),
        ("pl.Series([0.1], dtype=pl.Float32)", "pl.Series([0.1])"),
    ],
    different=[
        ("pl.DataFrame({'a': [1]})", "pl.DataFrame({'b': [1]})"),
        ("pl.Series([1, None])", "pl.Series([1, 0])"),
    ],
    private=(("pl.DataFrame()", "_df"), ("pl.Series()", "_s")),
)

CASES["pyarrow"] = Cases(
    "import pyarrow as pa",
    reads=[
        ("pa.table({'a': [2, 1]})", "x.sort_by('a')"),
        ("pa.array([1, None]), pa.scalar(0), pa.schema([('a', pa.int8())])", "x[0].fill_null(x[1])"),
    ],
    equal=[
        ("pa.table({'a': pa.chunked_array([[1], [2]])})", "pa.record_batch({'a': [1, 2]})"),
        ("pa.array([0.1], pa.float32())", "pa.array([0.1])"),
    ],
    different=[("pa.table({'a': [1]})", "pa.table({'a': [2]})"), ("pa.array([None])", "pa.array([0])")],
)

CASES["torch"] = Cases(
    "import torch",
    changes=(
        Change("x = torch.arange(6.0).reshape(2, 3)", "x.mul_(2).t_()", "x.tolist(), x._version"),
        Change("x = torch.ones(2, requires_grad=True)", "(x * x).sum().backward()", "str(x.grad)"),
        Change("x = torch.nn.Linear(1, 1)", "x.double()", "str(x.weight.dtype)"),
        seeded("x = torch.Generator().manual_seed(1)", "torch.rand(1, generator=x).item()"),
        seeded("torch.manual_seed(1)", "torch.rand(1).item()"),
        Change("torch.set_grad_enabled(True)", "torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
        Change("torch.set_num_threads(1)", "torch.set_num_threads(2)", "torch.get_num_threads()"),
        Change(
            "torch.set_default_dtype(torch.float32)",
            "torch.set_default_dtype(torch.float64)",
            "str(torch.ones(1).dtype)",
        ),
    ),
    reads=[
        ("torch.tensor([float('nan'), 1])", "x + 1"),
        ("torch.ones(2, requires_grad=True) * 2", "x.sum()"),
    ],
    equal=[
        ("torch.eye(2).to_sparse()", "torch.eye(2)"),
        ("torch.ones(2).bfloat16()", "torch.ones(2) * 1.004"),
    ],
    different=[("torch.ones(2)", "torch.tensor([1, 1.001])")],
    blocked=(("torch.eye(2).to_sparse()", "a sparse, quantised or meta tensor", None),),
    buffers=("torch.tensor([[1.0, 2], [3, 4]])",),
    allocated="make(torch.ones(4)) if make is torch.empty_like else make(4)",
    private=(
        ("torch", "_C"),
        ("torch._C", "_autograd"),
        ("torch._C._autograd", "_unsafe_set_version_counter"),
        ("torch.ones(1)", "_version"),
    ),
)

CASES["numba"] = Cases(
    """
import random, numpy as np, numba, numba.cuda.vectorizers
from numba.cuda.cudadrv.devicearray import DeviceNDArray
@numba.njit
def seed(): np.random.seed(1); random.seed(1)
def drawing(): return numba.njit(lambda: (np.random.rand(), random.random()))
draw = drawing()
""",
    changes=(
        seeded("seed(); draw(); seed()", "draw()"),
        seeded("seed(); x = drawing()", "x()"),  # the change compiles it
    ),
    reads=[("numba.njit(lambda a: a + 1)", "x(1)"), ("numba.vectorize(lambda a: a + 1)", "x(np.ones(2))")],
    equal=[("numba.njit(lambda: np.ones(2))()", "np.ones(2)")],
    different=[("numba.njit(lambda: np.ones(2))()", "np.zeros(2)")],
    blocked=(("DeviceNDArray.__new__(DeviceNDArray)", "a Numba device array", "DEVICE"),),
    private=(("numba", "_helperlib"),),
)

CASES["matplotlib"] = Cases(
    """
import matplotlib as mpl
mpl.use('agg')
import matplotlib.pyplot as plt
from matplotlib.transforms import Affine2D, Bbox
def mesh():
    made = mpl.tri.Triangulation([0, 3, 0, 3], [0, 0, 2, 3])
    made.get_trifinder()
    return made
""",
    changes=(
        Change("x = mpl.colors.Normalize()", "x([2.0, 6.0])", "x.vmax"),
        Change("x = Affine2D()", "x.translate(1, 0)", "x.transform((0, 0)).tolist()"),
        Change("x = plt.Circle((0, 0), 1)", "x.set_radius(2)", "x.radius"),
        seeded("x = mpl.cbook.CallbackRegistry()", "x.connect('tick', lambda: None)"),
        Change("mpl.rc('font', size=10)", "mpl.rc('font', size=5)", "mpl.rcParams['font.size']"),
        Change("plt.close('all')", "plt.figure()", "plt.get_fignums()"),
    ),
    reads=[("mpl.colors.Normalize(0, 2)", "x(1.0)"), ("mesh()", "x.get_trifinder()([0.1], [0.1]).tolist()")],
    equal=[
        ("Affine2D().scale(2).scale(2)", "Affine2D().scale(4)"),
        ("mpl.cm.ScalarMappable(cmap='gray')",) * 2,
        ("mesh()", "mpl.tri.Triangulation([0, 3, 0, 3], [0, 0, 2, 3])"),
    ],
    different=[("Bbox.unit()", "Bbox.unit().padded(1)"), ("plt.Circle((0, 0), 1)", "plt.Circle((0, 0), 2)")],
    blocked=(("mpl.figure.Figure().add_subplot()", "a pyplot figure", None),),
    runs_once=(("plt.close(plt.figure())", "drew on a pyplot figure"),),
    private=(
        ("mpl", "_pylab_helpers"),
        ("mpl.cbook.CallbackRegistry()", "_cid_gen _func_cid_map"),
        ("Affine2D()", "_invalid _inverted _parents"),
        ("plt.Circle((0, 0))", "_callbacks _stale"),
        ("mesh()", "_cpp_triangulation _edges _neighbors _trifinder"),
        ("mesh().get_trifinder()", "_cpp_trifinder"),
        ("mpl.cm.ScalarMappable()", "_id_colorizer"),
        ("mpl.cm.ScalarMappable()._colorizer", "_id_norm"),
        ("(gray := mpl.colormaps['gray'], gray(0))[0]", "_isinit _lut"),
    ),
    elsewhere="matplotlib.ScalarMappable",  # before 3.10
)

# No device is used. The arrays are CuPy's own, over host memory, and NumPy does the device's part.
CASES["cupy"] = Cases(
    """
import numpy as np, cupyx.jit
from doubles.host_cupy import install, install_copying, on_device, on_host
cupy = install(setattr); install_copying(setattr)
""",
    changes=(
        Change("x = on_device(np.arange(6.0))[::2]", "x[1:2].set(np.ones(1))", "x.tolist()"),
        Change("x = on_device(np.arange(6.0))", "x.shape = (2, 3)", "x.tolist()"),
    ),
    reads=[("on_device([np.nan, 1.0])", "x.get()"), ("cupy.RawKernel('', 'k')", "x.name")],
    equal=[("on_device([1.0, 2.0])", "np.array([1, 2])")],
    different=[("on_device([1.0, 2.0])", "on_device([1.0, 3.0])")],
    blocked=(("on_device([1.0]).data", "raw device memory", "DEVICE"),),
    runs_once=(("cupy.random.rand", "CuPy's global random state"),),
    buffers=("on_device(np.array([1, 2, 3, 4], 'f4'))",),
    private=(("cupy", "_core"), ("cupyx.jit.rawkernel()(lambda: None)", "_func")),
    elsewhere="cupy.Plan1d cupy.PlanNd",  # they need cuFFT
)

CASES["wgpu"] = Cases(
    """
import numpy as np, wgpu
from wgpu.backends.wgpu_native._ffi import ffi, lib
device, U = wgpu.utils.get_default_device(), wgpu.BufferUsage
def upload(*numbers, usage=U.STORAGE | U.COPY_SRC):
    return device.create_buffer_with_data(data=np.array(numbers, 'f4'), usage=usage)
def fetch(buffer): return np.frombuffer(device.queue.read_buffer(buffer), 'f4').tolist()
code = '''@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@compute @workgroup_size(1) fn main() { for (var i = 0; i < 1000; i++) { x[0] = sin(x[0]) + x[0] + 1.0; } }'''
compute = {'module': device.create_shader_module(code=code), 'entry_point': 'main'}
pipeline = device.create_compute_pipeline(layout='auto', compute=compute)
def bind(buffer):
    entries = [{'binding': 0, 'resource': {'buffer': buffer, 'offset': 0, 'size': buffer.size}}]
    return device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
def launch(group, count=1):
    encoder = device.create_command_encoder()
    step = encoder.begin_compute_pass()
    step.set_pipeline(pipeline); step.set_bind_group(0, group); step.dispatch_workgroups(count); step.end()
    device.queue.submit([encoder.finish()])
""",
    changes=(
        Change("x = upload(1)", "launch(bind(x))", "fetch(x)"),
        Change("hidden = upload(1); x = bind(hidden)", "launch(x)", "fetch(hidden)"),
    ),
    reads=[("upload(1, 2)", "fetch(x)")],
    equal=[("upload(1, 2)", "upload(1.000001, 2, usage=U.STORAGE)")],
    different=[("upload(1, 2)", "upload(1, 3)"), ("upload(1)", "upload(1, 0)")],
    blocked=(
        ("device.create_command_encoder()", "a wgpu encoder, which can be used only once", None),
        (
            "device.create_texture(size=(1, 1, 1), format='r32float', usage='STORAGE_BINDING')",
            "a wgpu texture that shaders can write",
            "DEVICE",
        ),
    ),
    buffers=("upload(1, 2, 3, 4, usage=U.STORAGE)",),
    work=("launch(bind(upload(1)), 4000)", "lib.wgpuDevicePoll(device._internal, False, ffi.NULL) & 0xFF"),
    private=(
        ("wgpu.backends.wgpu_native", "_api"),
        ("device", "_poll _ot"),
        ("upload(1)", "_device _uid _nbytes _mapped_status _release"),
    ),
)
