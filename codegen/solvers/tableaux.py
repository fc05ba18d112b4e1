"""The solvers, as Runge-Kutta tableaux."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fractions import Fraction

Row = tuple[Fraction, ...]


@dataclass(frozen=True)
class Solver:
    """A Runge-Kutta method. Stage s + 1 is evaluated at `a + h Σ rows[s][r] · d_r`. The last row gives the update."""

    name: str
    rows: tuple[Row, ...]
    exponential: bool = False  # each unit's leak is integrated exactly, and the tableau adds nothing
    diagonal: Fraction = Fraction(0)  # the weight of each stage's own slope, for the stages after the first
    estimate: Row = ()  # the weights of the error estimate, which is of the method's own order in h
    dense: tuple[Row, ...] = ()  # dense output: the weights in the coefficients of θ, θ² and so on
    fallback: Solver | None = None  # the implicit method for lanes that turn out to be stiff
    borrows: bool = False  # the kernel leaves the fallback's code to a second library

    @property
    def implicit(self) -> Solver | None:
        """The implicit method whose code the kernel holds."""
        return self if self.diagonal else None if self.borrows else self.fallback

    @property
    def whole(self) -> Solver:
        return replace(self, borrows=False)

    @property
    def controlled(self) -> bool:
        return bool(self.estimate)

    @property
    def stages(self) -> int:
        return len(self.rows)


def _tableau(*rows: str) -> tuple[Row, ...]:
    return tuple(tuple(map(Fraction, row.split())) for row in rows)


def _less(one: Row, other: Row) -> Row:
    return tuple(a - b for a, b in zip(one, other, strict=True))


def _tsitouras() -> Solver:
    """The 5(4) pair of Tsitouras (2011), with its fourth-order dense output."""
    weights = "0.09646076681806523 0.01 0.4798896504144996 1.379008574103742 -3.290069515436081 2.324710524099774"
    rows = _tableau(
        "0.161",
        "-0.008480655492356989 0.335480655492357",
        "2.8971530571054935 -6.359448489975075 4.3622954328695815",
        "5.325864828439257 -11.748883564062828 7.4955393428898365 -0.09249506636175525",
        "5.86145544294642 -12.92096931784711 8.159367898576159 -0.071584973281401 -0.028269050394068383",
        weights,
        f"{weights} 0",
    )
    estimate, *dense = _tableau(
        "-0.00178001105222577714 -0.0008164344596567469 0.007880878010261995 -0.1447110071732629 0.5823571654525552 "
        "-0.45808210592918697 0.015151515151515152",
        "1 0 0 0 0 0 0",
        "-2.763706197274826 0.1317 3.9302962368947516 -12.411077166933676 37.50931341651104 -27.896526289197286 1.5",
        "2.9132554618219126 -0.2234 -5.941033872131505 30.33818863028232 -88.1789048947664 65.09189467479366 -4",
        "-1.0530884977290216 0.1017 2.490627285651253 -16.548102889244902 47.37952196281928 -34.87065786149661 2.5",
    )
    return Solver("adaptive", rows, estimate=estimate, dense=tuple(dense))


def _kennedy_carpenter() -> Solver:
    """The implicit half of ARK4(3)6L[2]SA (Kennedy and Carpenter, 2003): L-stable and stiffly accurate."""
    rows = _tableau(
        "1/4",
        "8611/62500 -1743/31250",
        "5012029/34652500 -654441/2922500 174375/388108",
        "15267082809/155376265600 -71443401/120774400 730878875/902184768 2285395/8070912",
        "82889/524892 0 15625/83664 69875/102672 -2260/8211",
        "82889/524892 0 15625/83664 69875/102672 -2260/8211 1/4",
    )
    (embedded,) = _tableau(
        "4586570599/29645900160 0 178811875/945068544 814220225/1159782912 -3700637/11593932 61727/225920"
    )
    # The dense output is of order 3, integrates t³ exactly, and in the stiff limit is bounded and exact for a cubic.
    dense = _tableau(
        "1.1684836350707442 2.4211125620068152 -1.4011776909142757 -0.9389551354737299 -0.5750017804226554 "
        "0.3255384097331015",
        "-4.018953203074762 -16.3791735425412 14.685186641013383 3.158336044487894 4.657784008286801 "
        "-2.1031799481721185",
        "5.258511139769478 26.17505982330372 -25.062269821828355 -0.5136127199146591 -9.395146512482846 "
        "3.5374580911526627",
        "-2.2501252766037894 -12.216998842769321 11.965019812253233 -1.0252028937901694 5.037123753623692 "
        "-1.5098165527136453",
    )
    return Solver("stiff", rows, diagonal=Fraction(1, 4), estimate=_less(rows[-1], embedded), dense=dense)


SOLVERS = {
    solver.name: solver
    for solver in (
        Solver("euler", _tableau("1")),
        Solver("heun", _tableau("1", "1/2 1/2")),
        Solver(
            "rk4",
            _tableau("1/2", "0 1/2", "0 0 1", "1/6 1/3 1/3 1/6"),
            dense=_tableau("1 0 0 0", "-3/2 1 1 -1/2", "2/3 -2/3 -2/3 2/3"),
        ),
        Solver("exponential-euler", _tableau("0"), exponential=True),
        replace(_tsitouras(), name="auto", fallback=_kennedy_carpenter(), borrows=True),
        _tsitouras(),
        _kennedy_carpenter(),
    )
}
