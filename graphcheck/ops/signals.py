"""Fourier transforms, and the audio front end of TensorFlow's speech models."""

import io
import wave
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphcheck import limits
from graphcheck.ir import Array, Computed, Dims, DType, Shape
from graphcheck.ops.operands import dims_of_least_rank, dims_of_rank, outline, scalar_of, sizes_in
from graphcheck.ops.registry import GROWS, op, require
from graphcheck.ops.static import Static, merge_shapes

_LOG_FLOOR = 1e-12


def _bins(length: int | None) -> int | None:
    """How many frequencies a real signal has."""
    return length and length // 2 + 1


def _register_transforms(suffix: str, rank: int) -> None:
    """The four transforms over the last `rank` axes."""
    axes = tuple(range(-rank, 0))

    def same_shape(x: Static) -> Dims:
        return dims_of_least_rank(x, rank)

    def signal_shape(x: Static, lengths: Static) -> Dims:
        merge_shapes(lengths.shape, (rank,))
        return same_shape(x)[:-rank] + (sizes_in(lengths) if lengths.size else (None,) * rank)

    def spectrum_shape(x: Static, lengths: Static) -> Dims:
        *rest, last = signal_shape(x, lengths)
        return (*rest, _bins(last))

    def run(transform: Callable[..., Array], x: Array, lengths: Dims, needs: Dims, result: Dims, dtype: DType) -> Array:
        """A longer input is cropped, but a shorter one is not padded."""
        require(
            all(size == 0 or size >= (least or 0) for size, least in zip(x.shape[-rank:], needs[-rank:], strict=True)),
            "the input is shorter than fft_length",
        )
        if not x.size or 0 in result:
            return np.zeros([size or 0 for size in result], dtype.numpy)
        return transform(x, lengths[-rank:], axes).astype(dtype.numpy, copy=False)

    @op(f"FFT{suffix}", shape=same_shape)
    def fft(x: Array, *, Tcomplex: DType) -> Array:
        return run(np.fft.fftn, x, x.shape, x.shape, same_shape(outline(x)), Tcomplex)

    @op(f"IFFT{suffix}", shape=same_shape)
    def ifft(x: Array, *, Tcomplex: DType) -> Array:
        return run(np.fft.ifftn, x, x.shape, x.shape, same_shape(outline(x)), Tcomplex)

    @op(f"RFFT{suffix}", shape=spectrum_shape, traits={GROWS})
    def rfft(x: Array, lengths: Array, *, Tcomplex: DType) -> Array:
        signal, spectrum = (rule(outline(x), outline(lengths)) for rule in (signal_shape, spectrum_shape))
        return run(np.fft.rfftn, x, signal, signal, spectrum, Tcomplex)

    @op(f"IRFFT{suffix}", shape=signal_shape, traits={GROWS})
    def irfft(x: Array, lengths: Array, *, Treal: DType) -> Array:
        signal, spectrum = (rule(outline(x), outline(lengths)) for rule in (signal_shape, spectrum_shape))
        return run(np.fft.irfftn, x, signal, spectrum, signal, Treal)


for _rank, _suffix in enumerate(("", "2D", "3D"), start=1):
    _register_transforms(_suffix, _rank)


def _fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


def _spectrogram_shape(audio: Static, *, window_size: int, stride: int) -> Dims:
    require(window_size > 1 and stride > 0, "window_size must be above 1, and the stride above 0")
    samples, channels = dims_of_rank(audio, 2, "the audio")
    frames = None if samples is None else max(0, (samples - window_size) // stride + 1)
    return (channels, frames, _bins(_fft_length(window_size)))


@op("AudioSpectrogram", shape=_spectrogram_shape, traits={GROWS})
def audio_spectrogram(audio: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Computed:
    shape = _spectrogram_shape(outline(audio), window_size=window_size, stride=stride)
    if 0 in shape:
        return np.zeros([size or 0 for size in shape], audio.dtype)
    frames = sliding_window_view(audio.T, window_size, axis=1)[:, ::stride]
    periodic_hann = np.hanning(window_size + 1)[:-1]
    magnitude = np.abs(np.fft.rfft(frames * periodic_hann, _fft_length(window_size)))
    return (np.square(magnitude) if magnitude_squared else magnitude).astype(audio.dtype)


def _mel(hertz: Array | float) -> Computed:
    return 1127 * np.log1p(hertz / 700)


def _mel_filters(bins: int, rate: int, count: int, low: float, high: float) -> Array:
    """Triangles [bins, count], evenly spaced in mel, each reaching to the peaks of its neighbours."""
    require(count > 0 and rate > 0 and bins > 1, "it needs a filter, a positive sample rate and two frequencies")
    require(0 <= low < high, "the frequency limits must be in order, and not negative")
    hertz_per_bin = 0.5 * rate / (bins - 1)
    first, last = int(1.5 + low / hertz_per_bin), int(high / hertz_per_bin)
    require(last < bins, "upper_frequency_limit is above half the sample rate")
    edges, spacing = np.linspace(_mel(low), _mel(high), count + 2, retstep=True)
    filters = np.zeros((bins, count))
    mels = _mel(np.arange(first, last + 1) * hertz_per_bin)[:, None]
    filters[first : last + 1] = np.maximum(1 - np.abs(mels - edges[1:-1]) / spacing, 0)
    return filters


def _mfcc_shape(spectrogram: Static, rate: Static, *, dct_coefficient_count: int) -> Shape:
    return (*dims_of_rank(spectrogram, 3, "the spectrogram")[:2], dct_coefficient_count)


@op("Mfcc", shape=_mfcc_shape, traits={GROWS})
def mfcc(
    power: Array,
    rate: Array,
    *,
    lower_frequency_limit: float,
    upper_frequency_limit: float,
    filterbank_channel_count: int,
    dct_coefficient_count: int,
) -> Computed:
    dims_of_rank(outline(power), 3, "the spectrogram")
    count = filterbank_channel_count
    require(0 < dct_coefficient_count <= count, "dct_coefficient_count must be from 1 to filterbank_channel_count")
    limits.check_tensor((count, max(power.shape[2], dct_coefficient_count)), 8, "the filterbank")
    hertz = scalar_of(rate, "the sample rate")
    filters = _mel_filters(power.shape[2], hertz, count, lower_frequency_limit, upper_frequency_limit)
    energies = np.log(np.maximum(np.sqrt(power, dtype=np.float64) @ filters, _LOG_FLOOR))
    cosines = np.cos(np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count)
    return (energies @ cosines * np.sqrt(2 / count)).astype(power.dtype)


def _wav_shapes(contents: Static, *, desired_channels: int, desired_samples: int) -> list[Shape]:
    require(min(desired_channels, desired_samples) >= -1, "the desired sizes must be -1 or more")
    return [tuple(None if size < 0 else size for size in (desired_samples, desired_channels)), ()]


@op("DecodeWav", shape=_wav_shapes, traits={GROWS})
def decode_wav(contents: Array, *, desired_channels: int, desired_samples: int) -> tuple[Array, Array]:
    """Missing samples are silence, and missing channels repeat the last."""
    try:
        with wave.open(io.BytesIO(scalar_of(contents, "the contents"))) as sound:
            channels, width, rate, count, *_ = sound.getparams()
            frames = sound.readframes(count)
    except (wave.Error, EOFError, RuntimeError):
        raise ValueError("the contents are not a PCM WAV file") from None
    require(width == 2 and len(frames) == 2 * count * channels, "the WAV file must be whole, with 16-bit samples")
    audio = np.frombuffer(frames, "<i2").reshape(count, channels).astype(np.float32) / 32768
    if desired_channels >= 0:
        audio = audio.take(np.arange(desired_channels), 1, mode="clip")
    if desired_samples >= 0:
        audio = np.pad(audio[:desired_samples], [(0, max(0, desired_samples - count)), (0, 0)])
    return audio, np.array(rate, np.int32)
