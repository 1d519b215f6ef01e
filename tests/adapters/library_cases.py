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
    stopped: tuple[Change, ...] = ()
    """What its guard must stop before it happens."""
    unstopped: tuple[tuple[str, str], ...] = ()
    """A preparation, and code that its guard must let run."""
    hazardous: tuple[str, ...] = ()
    """Code that is known to be irreversible before it runs."""
    lazy: tuple[str, ...] = ()
    """Values that must not be compared."""
    buffers: tuple[str, ...] = ()
    """Arrays of the float32 numbers 1, 2, 3 and 4."""
    allocated: str | None = None
    """Given one of the ``allocators`` as ``make``, an array of four numbers."""
    work: tuple[str, str] | None = None
    """Code that queues work, and an expression that tells without waiting whether it is done."""
    takes_16_mb: str | None = None
    """An expression during which its native code holds that much memory."""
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
        Change("np.seterrcall(None)", "np.seterrcall(print)", "np.geterrcall()"),
        Change("np.setbufsize(8192)", "np.setbufsize(4096)", "np.getbufsize()"),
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
    hazardous=("np.random.set_bit_generator(np.random.PCG64())", "np.ctypeslib.load_library('x', '.')"),
    buffers=("np.array([[1, 2], [3, 4]], 'f4')",),
    allocated="make([0.0] * 4) if make is np.empty_like else make(4)",
    takes_16_mb="np.ones(2_000_000)",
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
    takes_16_mb="pd.Series(1.0, range(2_000_000))",
    private=(
        ("pd", "_libs _config"),
        ("pd._config.config", "_global_config"),
        ("frame()._mgr", "_blknos _blklocs _known_consolidated _is_consolidated"),
        ("frame()._mgr.blocks[0]", "_mgr_locs"),
        ("pd.Categorical([1])", "_ndarray"),
        ("pd.Index([1])", "_cache"),
    ),
    hazardous=("pd.api.extensions.register_series_accessor('mine')(int)",),
    elsewhere="_item_cache",  # pandas 2
)

CASES["scipy"] = Cases(
    "import numpy as np, scipy.sparse as sp, scipy.sparse.linalg, scipy.fft, scipy.special, scipy.stats",
    changes=(
        Change("x = sp.csr_array(np.eye(2))", "x.data *= 2", "x.toarray().tolist()"),
        seeded("np.random.seed(1)", "scipy.stats.norm.rvs()"),
        Change(
            "scipy.special.seterr(all='ignore')",
            "scipy.special.seterr(all='raise')",
            "scipy.special.geterr()",
        ),
        Change("x = sp.lil_matrix((2, 2))", "x[0, 1] = 1", "x.toarray().tolist()"),
    ),
    reads=[
        ("sp.linalg.splu(sp.csc_matrix(np.eye(2)))", "x.solve(np.ones(2))"),
        ("sp.csr_array(np.eye(2))", "x @ np.ones(2)"),
    ],
    equal=[("sp.coo_matrix(([1, 1, 0], ([0, 0, 1], [0, 0, 1])))", "sp.csc_array([[2, 0], [0, 0]])")],
    different=[("sp.csr_array([[1, 0]])", "sp.csr_array([[0, 1]])")],
    hazardous=("scipy.fft.set_global_backend('scipy')",),
    elsewhere="builtins.SuperLU scipy.SuperLU",  # each release has one of the two
)

CASES["sklearn"] = Cases(
    """
import numpy as np, sklearn
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KDTree, NearestNeighbors
from sklearn.tree import DecisionTreeRegressor
X = np.arange(12.0).reshape(6, 2); y = X[:, 0]
def search(y): return GridSearchCV(Ridge(), {'alpha': [1, 2]}, cv=2).fit(X, y)
""",
    changes=(
        seeded("np.random.seed(1)", "sklearn.utils.shuffle(list(range(20)))"),
        Change("x = SGDRegressor(random_state=0).partial_fit(X, y)", "x.partial_fit(X, y)", "list(x.coef_)"),
        Change("x = DecisionTreeRegressor().fit(X, y)", "x.tree_.value[:] += 10", "list(x.predict(X))"),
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
        ("KMeans(2).fit(X)", "_algorithm _tol _n_threads"),
        ("PCA().fit(X)", "_fit_svd_solver"),
        ("NearestNeighbors().fit(X)", "_fit_method _tree"),
    ),
)

CASES["polars"] = Cases(
    "import polars as pl",
    changes=(
        Change("x = pl.DataFrame({'a': [1, 2]})", "x.extend(x.clone()); x[0, 'a'] = 7", "x.rows()"),
        Change("x = pl.DataFrame({'a': [1, 2]})", "x.columns = ['b']", "x.columns"),
        Change("x = pl.Series([1, 2])", "x[0] += 1", "x.to_list()"),
        Change("pl.Config.set_tbl_rows(10)", "pl.Config.set_tbl_rows(2)", "str(pl.Series(range(9)))"),
        Change(
            "pl.Config.set_float_precision(None)",
            "pl.Config.set_float_precision(1)",
            "str(pl.Series([1 / 3]))",
        ),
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
    blocked=(
        ("pl.col('a').shuffle()", "a query that may draw from polars' random stream", None),
        ("pl.LazyFrame({'a': [1]}).map_batches(abs)", "a polars query that calls back into Python", None),
    ),
    stopped=tuple(
        Change("pl.set_random_seed(1); x = pl.Series('a', range(99))", draw, "x.sample(9).to_list()")
        for draw in (
            *("x.sample(2)", "x.shuffle()", "x.to_frame().sample(fraction=0.5)", "x.rank('random')"),
            *("x.to_frame().select(pl.col('a').shuffle())", "x.implode().list.sample(2)"),
        )
    ),
    unstopped=(("x = pl.Series(range(9))", "x.sample(2, seed=0); x.shuffle(1); x.rank()"),),
    hazardous=("pl.set_random_seed(0)", "pl.api.register_expr_namespace('mine')(int)"),
    takes_16_mb="pl.int_range(2_000_000, eager=True)",
    private=(("pl.DataFrame()", "_df"), ("pl.Series()", "_s"), ("pl", "_plr")),
    elsewhere="_rjem_ _rjem_mallctl",  # symbols, without which its memory is not seen
)

CASES["pyarrow"] = Cases(
    "import pyarrow as pa, pyarrow.acero, pyarrow.dataset",
    changes=(
        Change("pa.set_cpu_count(2)", "pa.set_cpu_count(pa.cpu_count() + 1)", "pa.cpu_count()"),
        Change("pa.set_io_thread_count(2)", "pa.set_io_thread_count(3)", "pa.io_thread_count()"),
    ),
    hazardous=("pa.unregister_extension_type('mine')", "pa.set_memory_pool(pa.system_memory_pool())"),
    reads=[
        ("pa.table({'a': [2, 1]})", "x.sort_by('a')"),
        ("pa.array([1, None]), pa.scalar(0), pa.schema([('a', pa.int8())])", "x[0].fill_null(x[1])"),
    ],
    equal=[
        ("pa.table({'a': pa.chunked_array([[1], [2]])})", "pa.record_batch({'a': [1, 2]})"),
        ("pa.array([0.1], pa.float32())", "pa.array([0.1])"),
    ],
    different=[("pa.table({'a': [1]})", "pa.table({'a': [2]})"), ("pa.array([None])", "pa.array([0])")],
    takes_16_mb="pa.repeat(1, 2_000_000)",
)

CASES["torch"] = Cases(
    "import torch",
    changes=(
        Change("x = torch.arange(6.0).reshape(2, 3)", "x.mul_(2).t_()", "x.tolist(), x._version"),
        Change("x = torch.ones(2, requires_grad=True)", "(x * x).sum().backward()", "str(x.grad)"),
        Change("x = torch.ones(2).to(torch.float8_e4m3fn)", "x.zero_()", "x.float().tolist()"),
        Change(
            "y = torch.ones(2).byte(); x = y.view(torch.uint4)", "x.view(torch.int8).zero_()", "y.tolist()"
        ),
        Change("x = torch.nn.Linear(1, 1)", "x.double()", "str(x.weight.dtype)"),
        seeded("x = torch.Generator().manual_seed(1)", "torch.rand(1, generator=x).item()"),
        seeded("torch.manual_seed(1)", "torch.rand(1).item()"),
        Change("torch.set_grad_enabled(True)", "torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
        *(
            Change(f"{name} = False", f"{name} = True", name)
            for flag in ("cudnn.benchmark", "cudnn.deterministic", "cuda.matmul.allow_tf32", "mkldnn.enabled")
            for name in [f"torch.backends.{flag}"]
        ),
        Change(
            "torch.set_float32_matmul_precision('highest')",
            "torch.set_float32_matmul_precision('medium')",
            "torch.get_float32_matmul_precision(), torch.backends.mkldnn.matmul.fp32_precision",
        ),
        Change(
            "torch.use_deterministic_algorithms(False)",
            "torch.use_deterministic_algorithms(True)",
            "torch.are_deterministic_algorithms_enabled()",
        ),
        Change("torch.set_printoptions(4)", "torch.set_printoptions(1)", "str(torch.ones(1) / 3)"),
        Change(
            "x = torch.nn.modules.module; x._global_forward_hooks.clear()",
            "x.register_module_forward_hook(lambda *_: None)",
            "len(x._global_forward_hooks)",
        ),
        Change("x = torch.nn.ReLU()", "x.register_forward_hook(lambda *_: 7)", "str(x(torch.ones(1)))"),
        Change(
            "torch.manual_seed(1); x = torch.cuda._lazy_seed_tracker.get_calls()[:]",
            "torch.cuda.manual_seed_all(2)",
            "torch.cuda._lazy_seed_tracker.get_calls() == x",
        ),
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
        ("torch.tensor([1.0, 3]).to(torch.float8_e4m3fn)", "torch.tensor([1.05, 3])"),
        ("torch.ones(2, dtype=torch.complex32)", "torch.ones(2, dtype=torch.complex64)"),
        ("torch.ones(2).byte().view(torch.float4_e2m1fn_x2)",) * 2,
        ("torch.ones(2).bfloat16()", "torch.ones(2) * 1.004"),
    ],
    different=[
        ("torch.ones(2)", "torch.tensor([1, 1.001])"),
        ("torch.ones(2).to(torch.float8_e4m3fn)", "torch.tensor([1, 1.25]).to(torch.float8_e4m3fn)"),
        ("torch.ones(2).to(torch.float8_e5m2)", "torch.tensor([1, 1.5]).to(torch.float8_e5m2)"),
        ("torch.ones(2).byte().view(torch.uint4)", "torch.zeros(2).byte().view(torch.uint4)"),
    ],
    blocked=(("torch.eye(2).to_sparse()", "a sparse, quantised or meta tensor", None),),
    hazardous=("torch.set_default_device('meta')", "torch.backends.cuda.enable_flash_sdp(False)"),
    buffers=(
        "torch.tensor([[1.0, 2], [3, 4]])",
        *(f"torch.tensor([[1.0, 3], [2, 4]]).to(torch.{name}).T" for name in ("bfloat16", "float8_e5m2")),
    ),
    allocated=(
        "make(*[torch.ones(4)] * ('Tensor' in name or 'like' in name), *[(4,)] * ('like' not in name),"
        "*[(1,)] * ('strided' in name), *[(0,)] * ('permuted' in name))"
    ),
    takes_16_mb="torch.ones(4_000_000)",
    private=(
        ("torch", "_C _tensor_str"),
        ("torch.nn.Module()", "_parameters _modules _buffers"),
        ("torch.cuda", "_lazy_seed_tracker"),
        ("torch.autograd.profiler", "_is_profiler_enabled"),
        ("torch._C", "_autograd _construct_storage_from_data_pointer _get_privateuse1_backend_name"),
        ("torch.mps", "_get_default_mps_generator"),
        ("torch._C._autograd", "_unsafe_set_version_counter _get_sequence_nr"),
        ("(torch.ones(1, requires_grad=True) * 2).grad_fn", "_sequence_nr"),
        ("torch.ones(1)", "_version _base _indices _values"),
    ),
)

CASES["numba"] = Cases(
    """
import os; os.environ['NUMBA_NUM_THREADS'] = '2'
import random, numpy as np, numba, numba.cuda.vectorizers
from doubles.host_numba import install, on_device
from numba.cuda.cudadrv.devicearray import DeviceRecord
install(setattr)
@numba.njit
def seed(): np.random.seed(1); random.seed(1)
def drawing(): return numba.njit(lambda: (np.random.rand(), random.random()))
draw = drawing()
""",
    changes=(
        Change("x = on_device(np.ones(3))", "x.copy_to_device(np.zeros(3))", "x.copy_to_host().tolist()"),
        seeded("seed(); draw(); seed()", "draw()"),
        seeded("seed(); x = drawing()", "x()"),  # the change compiles it
        Change("numba.set_num_threads(2)", "numba.set_num_threads(1)", "numba.get_num_threads()"),
    ),
    reads=[("numba.njit(lambda a: a + 1)", "x(1)"), ("numba.vectorize(lambda a: a + 1)", "x(np.ones(2))")],
    equal=[
        ("numba.njit(lambda: np.ones(2))()", "np.ones(2)"),
        ("on_device(np.arange(4))[::2]", "np.array([0, 2])"),
    ],
    different=[
        ("numba.njit(lambda: np.ones(2))()", "np.zeros(2)"),
        ("on_device([1, 2])", "on_device([1, 3])"),
    ],
    blocked=(("DeviceRecord.__new__(DeviceRecord)", "Numba's mapped, managed or record memory", "DEVICE"),),
    buffers=(
        "on_device(np.array([[1, 2], [3, 4]], 'f4', order='F'))",
        "on_device(np.arange(1, 5, 0.5, 'f4'))[::2]",
    ),
    allocated="make(np.ones(4) if 'like' in name else 4).copy_to_host()",
    hazardous=("numba.extending.overload(len)",),
    private=(("numba", "_helperlib"), ("numba.np.ufunc.parallel", "_is_initialized")),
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
        Change("plt.style.use('default')", "plt.style.use('ggplot')", "mpl.rcParams['axes.facecolor']"),
        Change(
            "mpl.colormaps.unregister('mine')",
            "mpl.colormaps.register(mpl.colormaps['gray'], name='mine')",
            "'mine' in mpl.colormaps",
        ),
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
    stopped=(Change("mpl.use('agg')", "mpl.use('svg')", "mpl.get_backend()"),),
    hazardous=("plt.switch_backend('svg')", "plt.ion()"),
    runs_once=(("plt.close(plt.figure())", "drew on a pyplot figure"),),
    private=(
        ("mpl", "_pylab_helpers"),
        ("mpl.colormaps", "_cmaps"),
        ("mpl.color_sequences", "_color_sequences"),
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
CASES["triton"] = Cases(
    """
import triton, triton.language as tl
from doubles.triton_kernels import add, tuned
""",
    changes=(
        Change("x = triton.knobs.runtime; x.debug = False", "x.debug = True", "x.debug"),
        Change(
            "x = triton.knobs.nvidia; x.dump_ptxas_log = False",
            "triton.knobs.nvidia.dump_ptxas_log = True",
            "x.dump_ptxas_log",
        ),
        Change(
            "x = tuned; x.configs[0].num_warps = 4", "x.configs[0].num_warps = 8", "x.configs[0].num_warps"
        ),
    ),
    reads=[
        ("add", "x.cache_key"),
        ("tuned", "len(x.configs)"),
        ("tl.constexpr(3)", "x.value"),
        ("tl.float32", "x.name"),
    ],
    equal=[("triton.Config({'B': 1})", "triton.Config({'B': 1})")],
    different=[("triton.Config({'B': 1})", "triton.Config({'B': 2})")],
    hazardous=("triton.set_allocator(None)",),
    private=(("add", "_unsafe_update_src"),),
)
CASES["cupy"] = Cases(
    """
import numpy as np, cupyx.jit
from doubles.host_cupy import install, install_copying, on_device, on_host
from doubles.host_cupy import install_random
cupy = install(setattr); install_copying(setattr); drawn = install_random(setattr)
""",
    changes=(
        Change("x = on_device(np.arange(6.0))[::2]", "x[1:2].set(np.ones(1))", "x.tolist()"),
        Change("x = on_device(np.arange(6.0))", "x.shape = (2, 3)", "x.tolist()"),
    ),
    reads=[
        ("on_device([np.nan, 1.0])", "x.get()"),
        ("cupy.RawKernel('', 'k')", "x.name"),
        ("10", "np.random.rand(x).astype(cupy.float32)"),
    ],
    equal=[("on_device([1.0, 2.0])", "np.array([1, 2])")],
    different=[("on_device([1.0, 2.0])", "on_device([1.0, 3.0])")],
    blocked=(("on_device([1.0]).data", "raw device memory", "DEVICE"),),
    stopped=(
        Change("drawn.clear()", "cupy.random.rand()", "len(drawn)"),
        Change(
            "drawn.clear(); from cupy.random import get_random_state as get", "get().rand()", "len(drawn)"
        ),
    ),
    unstopped=(("", "np.random.rand(10).astype(cupy.float32)"),),
    buffers=("on_device(np.array([1, 2, 3, 4], 'f4'))",),
    hazardous=("cupy.cuda.set_allocator(None)",),
    private=(
        ("cupy", "_core"),
        ("cupy.random", "_generator"),
        ("cupyx.jit.rawkernel()(lambda: None)", "_func"),
    ),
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
        ("device", "_poll _ot"),
        ("device.queue", "_internal"),
        ("upload(1)", "_device _uid _nbytes _mapped_status _release"),
    ),
)

_SQLITE = "x = table(); x.commit()"
_SQLITE_LOOK = "x.execute('select * from t').fetchall(), x.in_transaction, list(x.iterdump())"

CASES["sqlite3"] = Cases(
    """
import sqlite3, tempfile, pandas as pd
folder = tempfile.TemporaryDirectory(); path = folder.name + '/d.db'
def table(name=':memory:'):
    made = sqlite3.connect(name, uri=True)
    made.executescript('drop table if exists t; create table t (p)')
    made.executemany('insert into t values (?)', [(100,), (200,), (300,)])
    return made
def with_function():
    made = table(); made.create_function('f', 1, print)
    return made
def with_trace():
    made = table(); made.set_trace_callback([].append)
    return made
def row(sql):
    made = table(); made.row_factory = sqlite3.Row
    return made.execute(sql).fetchone()
run = table().cursor().execute
""",
    changes=(
        Change(_SQLITE, "x.row_factory = sqlite3.Row", "x.row_factory"),
        Change("x = table().cursor()", "x.execute('select p as q from t').fetchall()", "x.description"),
        Change(
            "x = table().execute('select 1 as a where 0')", "x.execute('select 2 where 0')", "x.description"
        ),
        Change(
            "sqlite3.converters.pop('M', 0)",
            "sqlite3.register_converter('m', int)",
            "set(sqlite3.converters)",
        ),
    ),
    reads=[
        ("table()", "x.execute('select sum(p) from t').fetchone()"),
        ("table().cursor()", "x.execute('with u as (select p from t) select * from u').fetchall()"),
        ("row('select 1 as a')", "x['a']"),
    ],
    equal=[("row('select 1, 2')", "(1, 2)")],
    different=[("row('select 1')", "row('select 2')")],
    lazy=("table().execute('select * from t')",),
    blocked=(
        ("table().execute('select * from t')", "a database cursor with rows left to fetch", None),
        ("with_function()", "a database connection that calls back into Python", None),
        ("with_trace()", "a database connection that calls back into Python", None),
    ),
    stopped=(
        *(
            Change(_SQLITE, code, _SQLITE_LOOK)
            for code in (
                "x.execute('/* select */ update t set p = p + 10')",
                "x.cursor().execute('with u as (select 1) insert into t select * from u')",
                "x.execute('create temp table t (p)')",
                "x.execute('begin')",
                "x.executemany('insert into t values (?)', [(1,)])",
                "x.cursor().executescript('drop table t; create table t (q)')",
                "c = table(); c.execute('delete from t'); c.commit(); c.backup(x)",
                "pd.DataFrame({'p': [1]}).to_sql('t', x, if_exists='append', index=False)",
            )
        ),
        *(
            Change("x = table()", code, _SQLITE_LOOK)
            for code in ("x.commit()", "x.rollback()", "with x: pass", "x.isolation_level = None")
        ),
        Change(
            _SQLITE, "x.execute('pragma user_version = 3')", "x.execute('pragma user_version').fetchall()"
        ),
        Change(_SQLITE, "x.execute(\"attach '' as o\")", "x.execute('pragma database_list').fetchall()"),
        Change(_SQLITE, "x.create_function('abs', 1, str)", "x.execute('select abs(1)').fetchall()"),
        Change(_SQLITE, "x.close()", "fails(x.cursor)"),
        Change("x = table().cursor()", "x.close()", "fails(x.fetchall)"),
        *(
            Change(
                f"x = table({name}); x.commit()",
                f"with sqlite3.connect({name}, uri=True) as c: c.execute('delete from t')",
                _SQLITE_LOOK,
            )
            for name in ("'file:m?mode=memory&cache=shared'", "path")
        ),
    ),
    unstopped=(
        (
            "",
            "c = table(); c.execute('delete from t'); c.commit(); c.create_function('f', 1, abs); c.close()",
        ),
        (_SQLITE, "pd.read_sql('select * from t', x); x.execute('pragma table_info(t)'); x.commit()"),
        (_SQLITE, "x.backup(c := sqlite3.connect(':memory:')); c.execute('delete from t')"),
        ("table(path).commit()", "c = sqlite3.connect(path); c.execute('pragma cache_size = 9'); c.close()"),
    ),
    hazardous=("run('delete from t')",),
    elsewhere="_sqlite3",  # a module
    takes_16_mb="sqlite3.connect(':memory:').execute('select length(randomblob(16000000))').fetchall()",
)

_DUCK = "x = table()"
_DUCK_LOOK = "x.sql('from t').fetchall(), x.sql('show tables').fetchall()"
_NEXT = "x.sql(\"select nextval('s')\").fetchall()"
_THREADS = "x.sql(\"select current_setting('threads')\").fetchall()"
_DRAW = "x.sql('select random()').fetchall()"
_SEEDED = "x = table(); x.execute('select setseed(0.5)').fetchall()"
_DELETING = "x = table().begin().execute('delete from t')"

CASES["duckdb"] = Cases(
    """
import duckdb, tempfile, pandas as pd, pyarrow as pa
folder = tempfile.TemporaryDirectory(); path = folder.name + '/d.duckdb'
frame = pd.DataFrame({'p': [1.0]})
run = duckdb.execute
def table(name=':memory:'):
    return duckdb.connect(name).execute('''
        drop view if exists v; drop macro if exists m; create or replace sequence s;
        create or replace table t as select unnest([100, 200, 300])::double p;
        create macro m() as nextval('s'); create view v as select m() n''')
def with_function(calls):
    def f(p: float) -> float: calls.append(p); return p
    return table().create_function('f', f)
def local_scan():
    here = frame
    return duckdb.sql('select sum(p) from here').fetchall(), duckdb.execute('from here').fetchall()
""",
    changes=(
        Change(
            "x = table(); x.execute('select 1 a').fetchall()",
            "x.execute('from t').fetchone()",
            "str(x.description), x.fetchall()",
        ),
    ),
    reads=[
        ("table()", "x.execute('select sum(p) from t where p > ?', [0]).fetchone()"),
        ("table().cursor()", "x.sql('from t, frame').df()"),
        ("table().table('t')", "x.filter('p > 100').aggregate('sum(p)').fetchall()"),
        ("None", "local_scan()"),
    ],
    equal=[("table().sql('from t').df()", "pd.DataFrame({'p': [100.0, 200, 300]})")],
    different=[("table().sql('from t').df()", "frame")],
    lazy=("table().sql('from t')",),
    stopped=(
        *(
            Change(_DUCK, code, _DUCK_LOOK)
            for code in (
                "x.sql('update t set p = p * 1.1')",
                "x.execute(query='select 1; delete from t')",
                "x.cursor().execute('with u as (select 1) insert into t from u')",
                "x.execute('explain analyze delete from t').fetchall()",
                "x.execute(x.extract_statements('delete from t')[0])",
                "x.executemany('insert into t values (?)', [[1]])",
                "x.register('u', frame)",
                "x.append('t', frame)",
                "x.table('t').insert([1.0])",
                "x.sql('from t').create('u')",
                "x.from_df(frame).create_view('u')",
                "duckdb.execute('delete from t', connection=x)",
                "duckdb.sql('delete from t', connection=x)",
            )
        ),
        Change("x = table(':default:')", "duckdb.sql('delete from t')", _DUCK_LOOK),
        *(
            Change(f"x = table({name})", f"duckdb.connect({name}).sql('delete from t')", _DUCK_LOOK)
            for name in ("':default:'", "':memory:m'", "path")
        ),
        Change(_DELETING, "x.rollback()", _DUCK_LOOK),
        Change(_DELETING, "x.commit()", "x.cursor().sql('from t').fetchall()"),
        Change(_DUCK, "x.sql('set threads = 7')", _THREADS),
        Change(_DUCK, "x.sql('pragma threads = 7')", _THREADS),
        Change(_DUCK, "x.sql(\"attach ':memory:' as o\")", "x.sql('show databases').fetchall()"),
        Change(_DUCK, "x.close()", "fails(x.cursor)"),
        Change(_DUCK, _NEXT, _NEXT),
        Change(_DUCK, "x.execute('select m()').fetchall()", _NEXT),
        Change(_DUCK, "x.view('v').fetchall()", _NEXT),
        Change(f"{_SEEDED}; r = x.sql('select random()')", "r.fetchall()", _DRAW),
        *(Change(_SEEDED, draw, _DRAW) for draw in (_DRAW, "x.sql('from t using sample 1').fetchall()")),
        Change(
            "calls = []; x = with_function(calls)", "x.sql('select f(p) from t').fetchall()", "len(calls)"
        ),
        *(
            Change("x = table().execute('from t'); x.fetchone()", code, "x.fetchall()")
            for code in ("x.fetchone()", "x.execute('select 1').fetchall()")
        ),
        Change(
            "x = pa.table({'a': [1]}).to_reader()", "duckdb.sql('from x').fetchall()", "len(x.read_all())"
        ),
    ),
    unstopped=(
        ("", "c = table(); c.table('t').insert([1.0]); c.cursor().sql('from v').df(); c.close()"),
        (_DUCK, "with x.cursor() as c: c.register('u', frame); c.sql('select random() from u').fetchall()"),
        (_DUCK, "x.sql('describe t').fetchall(); x.sql('pragma table_info(t)').fetchall()"),
        (_DUCK, "x.sql('from t using sample 1 (reservoir, 7)').df(); duckdb.df(frame).fetchall()"),
        (_DUCK, "x.execute(\"select 'update' as random\").fetchall(); x.execute('from t').df()"),
        ("table(path + '2').close()", "with duckdb.connect(path + '2') as c: c.sql('from t').fetchall()"),
    ),
    hazardous=("run('delete from t')",),
    takes_16_mb="duckdb.execute('create table big as from range(2000000); drop table big')",
    private=(
        ("duckdb.connect()", "_submit _prepare_script _create_view"),
        ("duckdb.sql('select 1')", "_con _inputs _step"),
    ),
    # Modules, and version 1's classes.
    elsewhere="_duckdb _duckdb_calls _duckdb.DuckDBPyRelation duckdb.DuckDBPyConnection",
)

CASES["jax"] = Cases(
    """
import jax, jax.numpy as jnp, numpy as np
step = jax.jit(lambda a: a + 1, donate_argnums=0)
big = jnp.ones((500, 500)); slow = jax.jit(lambda a: a @ a @ a @ a @ a @ a); slow(big)
def tracing(seen): return jax.jit(lambda a: (seen.append(1), a)[1])
""",
    changes=(
        Change("x = jnp.ones(4)", "step(x)", "x.is_deleted() or x.tolist()"),
        Change("x = {'w': [jnp.ones(4)]}", "x['w'][0].delete()", "x['w'][0].is_deleted()"),
        Change("seen = []; x = tracing(seen)", "x(1.0)", "len(seen)"),
        Change(
            "jax.config.update('jax_enable_x64', False)",
            "jax.config.update('jax_enable_x64', True)",
            "str(jnp.ones(1).dtype)",
        ),
    ),
    reads=[
        ("jnp.arange(3.0)", "jnp.sin(x) @ x"),
        ("jax.jit(lambda a: a * 2)", "x(1.0)"),
        ("jax.vmap(jax.grad(jax.nn.relu))", "x(jnp.ones(2))"),
        ("jax.random.key(0)", "jax.random.split(x), jax.random.normal(x)"),
    ],
    equal=[
        ("jnp.ones(2)", "np.ones(2) + 1e-7"),
        ("jnp.ones(2, jnp.bfloat16)", "jnp.ones(2) * 1.004"),
        ("jax.random.key(1)",) * 2,
    ],
    different=[("jnp.ones(2)", "jnp.array([1, 1.001])"), ("jax.random.key(1)", "jax.random.key(2)")],
    blocked=(("jax.new_ref(jnp.ones(1))", "a mutable JAX reference", None),),
    hazardous=("jax.tree_util.register_static(int)",),
    work=("x = slow(big)", "x.is_ready()"),
    takes_16_mb="jnp.arange(4_000_000).block_until_ready()",
    private=(
        ("jax", "_src"),
        ("jax._src.api", "_post_hook_state"),
        ("big", "_replace_with"),
        ("jax.random.key(0)", "_base_array"),
    ),
    elsewhere="jax.PartitionSpec",  # earlier releases' name for P
)

CASES["xarray"] = Cases(
    """
import numpy as np, tempfile, xarray as xr, dask.array
folder = tempfile.TemporaryDirectory(); path = folder.name + '/a.nc'
def array(): return xr.DataArray([1.0, 2.0], coords={'t': [10, 20]}, name='a')
array().to_netcdf(path, engine='scipy')
""",
    changes=(
        Change("x = array()", "x[0] += 10", "x.to_dict()"),
        Change("x = array()", "x.attrs['unit'] = 'm'; x.name = 'b'; x['t'] = [0, 1]", "x.to_dict()"),
        Change("x = array().to_dataset()", "x['b'] = x.a * 2; del x['a']", "x.to_dict()"),
        Change("x = array().chunk()", "x.load()", "x.chunks"),
        Change("x = xr.DataTree(array().to_dataset())", "x['sub'] = xr.DataTree()", "x.groups"),
        Change(
            "xr.set_options(display_width=80)", "xr.set_options(display_width=9)", "dict(xr.get_options())"
        ),
    ),
    reads=[
        ("array()", "x.sel(t=20) + x.rolling(t=1).mean(), x.attrs"),
        ("array().to_dataset()", "x.groupby('t').sum()"),
        ("array().chunk(1)", "x.sum().compute()"),
        ("xr.load_dataset(path, engine='scipy')", "x.mean()"),
    ],
    equal=[
        ("array() + array()", "array() * 2"),
        ("array().to_dataset()", "xr.load_dataset(path, engine='scipy')"),
    ],
    different=[
        ("array()", "array() + 1"),
        ("array()", "array().assign_coords(t=[10, 30])"),
        ("array()", "array().rename(t='u')"),
        ("array().to_dataset()", "array().to_dataset(name='b')"),
        ("xr.DataTree(array().to_dataset())", "xr.DataTree(-array().to_dataset())"),
    ],
    lazy=("array().chunk()", "xr.open_dataset(path, engine='scipy')"),
    hazardous=("xr.register_dataarray_accessor('mine')(int)",),
    private=(
        ("array()", "_close"),
        ("array().variable", "_attrs _data _in_memory"),
        ("(a := array(), xr.register_dataarray_accessor('own')(id), a.own)[0]", "_cache"),
    ),
)

CASES["dask"] = Cases(
    """
import dask, dask.array as da, dask.bag as db, numpy as np, distributed.client
from dask.callbacks import Callback
def logging(seen):
    def note(item): seen.append(item)
    return note
""",
    changes=(
        Change("x = da.ones(4, chunks=2)", "x[0] = 5", "x.compute().tolist()"),
        Change("x = da.arange(4, chunks=2); x = x[x > 0]", "x.compute_chunk_sizes()", "str(x.shape)"),
        Change("seen = []; x = dask.delayed(logging(seen))(1)", "x.compute()", "len(seen)"),
        Change(
            "seen = []; x = db.from_sequence([1]).map(logging(seen))",
            "x.compute(scheduler='sync')",
            "len(seen)",
        ),
        seeded("da.random.seed(1)", "da.random.random(1).compute().tolist()"),
        seeded("x = da.random.default_rng(1)", "x.random(1).compute().tolist()"),
        Change(
            "dask.config.set(num_workers=1)",
            "dask.config.set(num_workers=2)",
            "dask.config.get('num_workers')",
        ),
        Change("Callback.active.clear()", "Callback().register()", "len(Callback.active)"),
    ),
    reads=[
        ("da.ones((4, 4), chunks=2) + 1", "(x @ x).sum().compute(), x.npartitions"),
        ("dask.delayed(sum)([1, 2])", "x.compute()"),
        ("db.from_sequence(range(4))", "x.sum().compute(scheduler='sync')"),
    ],
    equal=[("da.ones(2).compute()", "np.ones(2)")],
    different=[("da.ones(2).compute()", "np.zeros(2)")],
    lazy=("da.ones(2)", "dask.delayed(1)", "db.from_sequence([1])"),
    hazardous=("da.register_chunk_type(int)",),
    private=(
        ("da.ones(1)", "_cached_keys"),
        ("da.random", "_cached_states"),
        ("distributed.client", "_global_clients"),
    ),
    elsewhere="dask.FrameBase",  # it needs pyarrow
)

CASES["PIL"] = Cases(
    """
import tempfile, numpy as np
from PIL import Image, ImageDraw, ImageFont
folder = tempfile.TemporaryDirectory()
def image(mode='RGB', level=100): return Image.new('L', (40, 30), level).convert(mode)
def opened(kind):
    frames = {'save_all': True, 'append_images': [image(level=7)]} if kind == 'gif' else {}
    image().save(path := f'{folder.name}/a.{kind}', **frames)
    return Image.open(path)
def look(each): return each.tobytes(), each.mode, each.size, each.info.copy(), each.getpalette()
""",
    changes=(
        Change("x = image()", "x.putpixel((0, 0), (1, 2, 3)); x.info['a'] = 1", "look(x)"),
        Change("x = image('F')", "x.paste(x.point(lambda v: v + 10))", "look(x)"),
        Change("x = image('1')", "x.thumbnail((9, 9))", "look(x)"),
        Change("x = image('P')", "x.putpalette([9] * 768); x.load()", "look(x)"),
        Change("x = Image.fromarray(np.zeros((2, 2), 'u1'))", "x.putpixel((0, 0), 1)", "look(x)"),
        Change("hidden = image(); x = ImageDraw.Draw(hidden)", "x.line((0, 0, 9, 9), 'red')", "look(hidden)"),
        Change("hidden = image('L'); x = hidden.load()", "x[0, 0] += 10", "look(hidden)"),
        *(
            Change(f"x = opened({kind!r})", "x.putpixel((0, 0), (1, 2, 3))", "look(x)")
            for kind in ("png", "jpg", "bmp", "tiff")
        ),
        Change("x = opened('jpg')", "x.load()", "x.draft('L', (5, 5)), look(x)"),
        Change("x = opened('gif')", "x.seek(1); x.load()", "x.tell(), look(x)"),
        Change("x = opened('png')", "x.close()", "fails(x.load)"),
    ),
    reads=[
        ("image()", "x.rotate(90).convert('L')"),
        ("ImageFont.load_default()", "x.getbbox('a')"),
        ("(x := image('P'), x.load())[0]", "x.convert('RGB')"),
    ],
    equal=[("image()", "opened('png')"), ("image('P', 0)", "image(level=0).quantize()")],
    different=[
        ("image()", "image(level=101)"),
        ("image()", "image('L')"),
        ("image()", "image().resize((9, 9))"),
    ],
    stopped=(
        Change("x = image()", "x.putalpha(9)", "look(x)"),
        Change("x = image('L')", "x.putpalette([9] * 768)", "look(x)"),
    ),
    unstopped=(("x = image()", "x.copy().putalpha(9)"),),
    hazardous=("Image.register_extension('PNG', '.mine')",),
    takes_16_mb="Image.new('RGBA', (2000, 2000), 'red')",
    private=(("image()", "_new _im"),),
)
