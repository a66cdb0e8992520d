"""Reading and writing `labels.csv`, and matching what people call a class to a model's classes."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
lazy import difflib

from unperturb.errors import UnperturbError
from unperturb.files import write_bytes

FILE_HEADINGS = ("file", "filename", "file name", "path", "image")
LABEL_HEADINGS = ("label", "class")
DELIMITERS = ",;\t|"
MOST_CLASSES = 100_000
WHOLE = re.compile(r"\+?(\d+)(?:[.,]0{1,2})?")


def _plain(text: str) -> str:
    return " ".join(text.replace("_", " ").replace("-", " ").split()).casefold()


class Classes:
    """A model's classes, looked up by index, WordNet id or name."""

    def __init__(self, names: Sequence[str] = (), ids: Sequence[str] = ()) -> None:
        self.names = names
        # From the most exact to the least: ids, whole names, first names, then synonyms.
        self._tiers: list[dict[str, set[int]]] = [{}, {}, {}, {}]
        for index, id in enumerate(ids):
            self._tiers[0].setdefault(_plain(id), set()).add(index)
        for index, name in enumerate(names):
            first, *synonyms = name.split(", ")
            for tier, text in (1, name), (2, first), *((3, synonym) for synonym in synonyms):
                self._tiers[tier].setdefault(_plain(text), set()).add(index)

    def index(self, label: str) -> int:
        """The class that `label` means. A number is an index, unless a class has it as a name."""
        whole = WHOLE.fullmatch(label.strip())
        key = str(int(whole[1])) if whole else _plain(label)
        matches = next((tier[key] for tier in self._tiers if key in tier), set())
        matches = matches | self._tiers[2].get(key, set())
        if len(matches) > 1:
            options = " or ".join(f"{i} ({self.names[i]})" for i in sorted(matches))
            raise UnperturbError(f"'{label}' could be class {options}; use the index")
        if matches:
            return min(matches)
        if whole and self.names and int(key) >= len(self.names):
            raise UnperturbError(f"the model has no class {key}, only 0 to {len(self.names) - 1}")
        if whole:
            return int(key)
        if not self.names:
            raise UnperturbError(f"'{label}' is not an index, and the model has no class names")
        nearest = difflib.get_close_matches(key, [*self._tiers[2], *self._tiers[3]], n=1)
        hint = f" (did you mean '{nearest[0]}'?)" if nearest else ""
        raise UnperturbError(f"'{label}' is not one of the model's classes{hint}")


class NewClasses(Classes):
    """Takes any label, and remembers it, for a classifier that doesn't exist yet."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[int | str, tuple[int, str]] = {}

    def index(self, label: str) -> int:
        key = int(whole[1]) if (whole := WHOLE.fullmatch(label.strip())) else _plain(label)
        return self._seen.setdefault(key, (len(self._seen), label))[0]

    def found(self) -> list[str]:
        """A number keeps its own index, and names take the others in alphabetical order."""
        numbers = {key for key in self._seen if isinstance(key, int)}
        if max(numbers, default=0) > MOST_CLASSES:
            raise UnperturbError(
                f"The label {max(numbers)} would be a class index. Count classes from 0, or give "
                "them names."
            )
        words = (self._seen[key][1] for key in sorted(self._seen.keys() - numbers))
        count = max(len(self._seen), max(numbers, default=-1) + 1)
        return [str(i) if i in numbers else next(words, str(i)) for i in range(count)]


def read_labels(path: Path, classes: Classes) -> dict[str, int]:
    """Each file's class, in the order of the rows."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UnperturbError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    lines = text.split("\n")
    start, delimiter, heading = _find_heading(path, lines)
    columns = [_column(heading, names) for names in (FILE_HEADINGS, LABEL_HEADINGS)]
    labels: dict[str, int] = {}
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or list(map(_plain, cells)) == heading:
                continue
            if any(cells[len(heading) :]):
                raise UnperturbError(
                    f"there are more cells than headings; put quotes round text with '{delimiter}'"
                )
            file, label = (cells[i] if i < len(cells) else "" for i in columns)
            if not file or not label:
                raise UnperturbError(f"'{file or label}' has no {'label' if file else 'file'}")
            index = classes.index(label)
            if labels.setdefault(file.replace("\\", "/").removeprefix("./"), index) != index:
                raise UnperturbError(f"'{file}' was listed before, with another label")
    except csv.Error:
        raise UnperturbError(
            f"{path}, by line {start + reader.line_num}: a quote is out of place."
        ) from None
    except UnperturbError as error:
        raise UnperturbError(f"{path}, line {start + reader.line_num}: {error}.") from None
    return labels


def _column(heading: list[str], names: Sequence[str]) -> int:
    return next((heading.index(name) for name in names if name in heading), -1)


def _find_heading(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The number of lines up to and including the heading, its delimiter, and its cells."""
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            row = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            heading = [_plain(cell) for cell in row]
            if min(_column(heading, FILE_HEADINGS), _column(heading, LABEL_HEADINGS)) < 0:
                continue
            if heading.count("file") > 1 or heading.count("label") > 1:
                raise UnperturbError(f"{path}, line {number}: two columns have the same heading.")
            return number, delimiter, heading
    raise UnperturbError(
        f"{path} has no heading row with the columns 'file' and 'label'. Add the line "
        "'file,label' above the rows, and save it as 'CSV UTF-8'."
    )


def write_labels(path: Path, rows: Iterable[tuple[str, int]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["file", "label"])
    # `./` keeps a spreadsheet from running a name such as `=1+1.png` as a formula.
    writer.writerows((file if file[0].isalnum() else f"./{file}", label) for file, label in rows)
    write_bytes(path, text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig"))
