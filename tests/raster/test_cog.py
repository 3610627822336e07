import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyproj
import pytest
import rasterio
from rio_cogeo.cogeo import cog_validate

from ecogeo_dask.raster import tiff
from ecogeo_dask.raster.cog import deflated, write_cog
from ecogeo_dask.raster.folder import Folder
from ecogeo_dask.raster.grid import Grid, Window
from ecogeo_dask.raster.layer import ArrayLayer
from ecogeo_dask.study.scales import Legend

CRS = pyproj.CRS("+proj=laea +lat_0=18 +lon_0=104 +datum=WGS84")
ZONES = Legend("categorical", classes={1: "<b>low</b> & é", 2: "=1+1", 3: "high"})


def generated(shape, legend=None, choices=None):
    random = np.random.default_rng(0)
    values = (random.choice(choices, shape) if choices else random.normal(size=shape)).astype(np.float32)
    values[random.random(shape) < 0.2] = np.nan
    values[: shape[0] // 2, : shape[1] // 2] = np.nan
    return ArrayLayer(values, Grid(CRS.to_wkt(), -1000.5, 2000.25, 30, 30, *shape), legend or Legend(units="m"))


def written(layer, folder, tile=1024, **options):
    write_cog(layer, Folder.at(folder), "map.tif", tile=tile, **options)
    assert cog_validate(folder / "map.tif", strict=True, quiet=True) == (True, [], [])
    assert [path.name for path in folder.iterdir()] == ["map.tif"]
    return folder / "map.tif"


def read(path, **options):
    with rasterio.open(path, **options) as file:
        return file.read(1, masked=True).astype(np.float32).filled(np.nan)


def fours(values):
    """The four pixels under each pixel of the next overview, along the last axis."""
    padded = np.pad(values, [(0, size % 2) for size in values.shape], constant_values=np.nan)
    return np.stack([padded[i::2, j::2] for i in (0, 1) for j in (0, 1)], axis=-1)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("shape", [(1, 1), (512, 512), (513, 40), (1301, 1100), (90, 4201)])
def test_gdal_reads_the_values_and_their_means(tmp_path, shape):
    layer = generated(shape)
    path = written(layer, tmp_path, description="Höhe")
    np.testing.assert_array_equal(values := read(path), layer.values)
    with rasterio.open(path) as file:
        assert file.transform == layer.grid.transform and CRS.equals(file.crs.to_wkt())
        assert (file.descriptions, file.units) == (("Höhe",), ("m",))
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        levels = len(file.overviews(1))
    for level in range(levels):
        expected, values = np.nanmean(fours(values), axis=-1), read(path, overview_level=level)
        np.testing.assert_allclose(values, expected, atol=1e-6)
    assert max(values.shape) <= 512


def test_zones_are_bytes_with_colours_names_and_the_commonest_class(tmp_path):
    layer = generated((600, 701), ZONES, [1, 2, 3])
    path = written(layer, tmp_path, colours={1: (0, 128, 0), 2: (255, 255, 0), 3: (255, 0, 1)})
    np.testing.assert_array_equal(read(path), layer.values)
    with rasterio.open(path) as file:
        assert (file.dtypes, file.nodata) == (("uint8",), 0)
        assert file.colormap(1)[3] == (255, 0, 1, 255) and file.colormap(1)[0][3] == 0
        assert file.tags(1) == {f"CLASS_{code}": name for code, name in ZONES.classes.items()}
    under, overview = fours(layer.values), read(path, overview_level=0)
    most = np.max([(under == code).sum(axis=-1) for code in ZONES.classes], axis=0)
    np.testing.assert_array_equal((under == overview[..., None]).sum(axis=-1), most)


@pytest.mark.parametrize(
    ("legend", "choices"),
    [(ZONES, [0, 1]), (ZONES, [1, 300]), (Legend("categorical"), [-3, 2**24]), (Legend("circular"), [-1, 1, 359])],
)
def test_other_classes_and_bearings_are_neither_lost_nor_averaged(tmp_path, legend, choices):
    layer = generated((30, 600), legend, choices)
    path = written(layer, tmp_path)
    np.testing.assert_array_equal(read(path), layer.values)
    np.testing.assert_array_equal(np.unique(read(path, overview_level=0)), [*choices, np.nan])


def test_blocks_are_compressed_alike_in_every_thread():
    # A plain call of ISA-L at this level gives other bytes for some of these.
    random, together = np.random.default_rng(0), threading.Barrier(24)
    blocks = [(start := random.bytes(40)) + random.bytes(30) + start[2:] + random.bytes(400) for _ in range(600)]

    def compress_all(_):
        together.wait()
        return tuple(deflated(memoryview(block)) for block in blocks)

    with ThreadPoolExecutor(24) as pool:
        (streams,) = set(pool.map(compress_all, range(24)))
    assert list(map(zlib.decompress, streams)) == blocks


def test_the_bytes_depend_on_neither_tiles_nor_workers(tmp_path, request):
    layer = generated((600, 4200), choices=[0.25, 0.5, 7])
    expected = written(layer, tmp_path).read_bytes()
    for tile in 16, 1000, 4096:
        assert written(layer, tmp_path, tile).read_bytes() == expected
    request.getfixturevalue("client")
    assert written(layer, tmp_path).read_bytes() == expected


def test_windows_known_to_be_empty_are_not_read_and_change_no_byte(tmp_path):
    layer, seen = generated((600, 4200)), []
    layer.values[:, 2048:4096] = np.nan
    expected, read_window = written(layer, tmp_path).read_bytes(), layer.read
    layer.read = lambda window: seen.append(window.left) or read_window(window)
    assert written(layer, tmp_path, touches=lambda window: window.left != 2048).read_bytes() == expected
    assert sorted(seen) == [0, 1024, 4096]


@pytest.mark.parametrize("held", [Window(0, 0, 0, 0), Window(20_000, 9000, 20_010, 9010)])
def test_empty_blocks_take_little_room(tmp_path, held):
    grid = Grid(CRS.to_wkt(), 0, 0, 30, 30, 30_000, 28_000)
    path = written(ArrayLayer(np.ones(held.shape), grid, held=held), tmp_path)
    with rasterio.open(path) as file:
        assert np.nansum(file.read(1, window=((19_000, 21_000), (8000, 10_000)))) == held.size
    assert path.stat().st_size < grid.window.size * 4 / 150


def test_a_large_file_is_a_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(tiff, "CLASSIC_BYTES", 100_000)
    layer = generated((600, 700))
    path = written(layer, tmp_path)
    assert path.read_bytes()[:4] == b"II+\0"
    np.testing.assert_array_equal(read(path), layer.values)


def test_a_failed_read_leaves_no_file(tmp_path):
    class Gone(ArrayLayer):
        def read(self, window):
            raise FileNotFoundError

    with pytest.raises(FileNotFoundError):
        write_cog(Gone(np.empty(0), generated((5, 5)).grid), Folder.at(tmp_path), "map.tif", tile=16)
    assert not list(tmp_path.iterdir())
