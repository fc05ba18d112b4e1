"""Write the chosen examples' kernels and derivations into this folder, and remove any others."""

from pathlib import Path

from dynamold.cli.model_files import load_model_file
from dynamold.cli.sources import model_of

FOLDER = Path(__file__).resolve().parent
EXAMPLES = FOLDER.parent / "examples"
CHOSEN = (
    "xor",
    "decision",
    "plastic_memory",
    "energy_descent",
    "delayed_oscillators",
    "spiking_order",
    "theophylline",
    "hodgkin_huxley",
)


def texts(name):
    """The files of one example, by name."""
    (example,) = EXAMPLES.rglob(f"{name}.py")
    file = load_model_file(example)
    return {f"{name}.pyx": model_of(file).source, f"{name}.txt": f"{file.net.derivatives()}\n"}


def stale(chosen, folder):
    return sorted(path for path in folder.iterdir() if path.suffix in (".pyx", ".txt") and path.stem not in chosen)


def refresh(chosen=CHOSEN, folder=FOLDER):
    for example in chosen:
        for name, text in texts(example).items():
            path = folder / name
            if not path.exists() or path.read_bytes() != text.encode():
                path.write_bytes(text.encode())
                print(f"Wrote {name}")
    for path in stale(chosen, folder):
        path.unlink()
        print(f"Removed {path.name}")


if __name__ == "__main__":
    refresh()
