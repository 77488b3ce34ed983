"""Fourier transforms and the audio front end."""

import io
import wave

import numpy as np

from graphcheck.ir import DType
from tests.conformance.cases import case, close, exact

PRECISIONS = ((DType.float32, DType.complex64), (DType.float64, DType.complex128))


def axes_of(op):
    return int(op[-2]) if op.endswith("D") else 1


@case("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", rule=close(64))
def complex_transform(d, op):
    return d.op(op, d.tensor(d.shape(axes_of(op) - d.rarely(), 4, most=5, empty=True), d.choice(*PRECISIONS)[1]))


@case("RFFT", "RFFT2D", "RFFT3D", rule=close(64))
def real_transform(d, op):
    (real, complex_), shape = d.choice(*PRECISIONS), d.shape(axes_of(op), 4, most=6)
    lengths = [d.integer(1, size + d.rarely()) for size in shape[-axes_of(op) :]]
    return d.op(op, d.tensor(shape, real), d.indices(lengths, [DType.int32]), Tcomplex=complex_)


@case("IRFFT", "IRFFT2D", "IRFFT3D", rule=close(64))
def inverse_real_transform(d, op):
    (real, complex_), shape = d.choice(*PRECISIONS), d.shape(axes_of(op), 4, most=5)
    lengths = [*(d.integer(1, size) for size in shape[-axes_of(op) : -1]), d.integer(1, 2 * shape[-1])]
    return d.op(op, d.tensor(shape, complex_), d.indices(lengths, [DType.int32]), Treal=real)


@case("AudioSpectrogram")
def spectrogram(d, op):
    audio = d.tensor((d.integer(1, 60), d.integer(1, 2)), low=-1, high=1)
    return d.op(op, audio, window_size=d.integer(2, 20), stride=d.integer(1, 25), magnitude_squared=d.flag())


@case("Mfcc")
def mfcc(d, op):
    power = d.tensor((*d.shape(2, 2, most=2), d.choice(17, 65, 129)), low=0, high=d.choice(9, 0))
    limits = {"lower_frequency_limit": d.choice(20, 0, 300), "upper_frequency_limit": d.choice(4000, 3000)}
    counts = {"filterbank_channel_count": d.choice(40, 10), "dct_coefficient_count": d.integer(1, 13)}
    return d.op(op, power, d.choice(16000, 8000, 44100), **limits, **counts)


@case("DecodeWav", rule=exact)
def decode_wav(d, op):
    samples, stream = d.array((d.integer(1, 9), d.integer(1, 3)), DType.int16), io.BytesIO()
    with wave.open(stream, "wb") as sound:
        sound.setparams((samples.shape[1], 2, d.choice(16000, 8000), 0, "NONE", ""))
        sound.writeframes(samples.tobytes())
    contents = np.array(stream.getvalue()[: -3 if d.rarely() else None], object)
    return d.op(op, d.feed(contents), desired_channels=d.choice(-1, 1, 2, 4), desired_samples=d.choice(-1, 3, 12))
