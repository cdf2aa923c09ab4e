"""Each kind of answer: the ways to write it that are right, and the near misses that are not."""

from fractions import Fraction

import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from grpo_jax.data.problem import Problem
from grpo_jax.grading.comparison import compare

# By kind: a gold answer, answers that are right, and answers that are wrong.
KINDS = {
    "a noun in brackets": [
        ("17 (marbles)", ["17", "17.0", "17 marbles", r"17\text{ marbles}", "17 (marbles)"], ["18", "1.7", "marbles"]),
        ("4 (ice cream cones)", ["4", "x = 4"], ["4 or 5", "2+2"]),
        ("1,250 (children's books)", ["1250"], ["250"]),
        ("3/4 (cup)", ["0.75", r"\frac34"], ["3"]),
        ("8 (cm)", ["8", r"8\text{ cm}", "8 centimeters"], [r"8\text{ m}", r"8\text{ cm}^2"]),
        ("8 (m^2)", ["8", "8 square meters"], ["64"]),
        ("35 (%)", ["35", r"35\%"], ["3.5"]),
        ("7:45 (p.m.)", ["7:45", "7:45 PM"], ["7:45 AM"]),
        ("9", [r"9 \text{ (hens)}", "9 [kg]"], ["9 (or more)", r"9\text{ (or 8)}", "9 (million)", "9(x)", "9 (xyz)"]),
        ("9 (million)", [r"9\text{ million}"], ["9"]),
        ("9(m)", [], ["9"]),
        ("9", [], ["9 (eight)", "9 (wrong)"]),
        *(
            (f"9 ({noun})", ["9"], ["8"])
            for noun in ("third graders", "cats and dogs", "jalapeños", "mp3 players", "$")
        ),
    ],
    "any noun, whatever its plural or its script": [
        *((f"13 ({noun})", ["13", f"13 {noun}"], ["12"]) for noun in ("geese", "men", "staff")),
        (
            "13",
            [
                *("13 (geese)", r"13\text{ (oxen)}", "13 men", r"13\text{ two-digit numbers}", r"13\text{-year-old}"),
                *(r"13\text{只}", "13本", r"13\text{ книг}", r"13\text{ niños}", r"13\text{ values of }x"),
            ],
            [
                *(r"13\text{万}", r"13\text{ тысяч}", "13 (fourteen)", "13 (maybe)", r"13\text{ (at least)}"),
                *(r"13\text{ and a half hours}", r"13\text{ (no)}", "13 abc", "13 mgh", "13xy", "13 sin x", "13η"),
                *(r"13\text{ mod }n", r"13\,\mathrm{d}x", r"13\text{ cm}\cdot x", "13(abcd)"),
                *(r"13\operatorname{sech}(x)", r"13\,\mathrm{rank}(A)", r"13\text{ choose }k"),
            ],
        ),
        (r"13\text{ hours}", ["13 h"], [r"13\text{ degrees}", r"13\text{ days}"]),
    ],
    "decoration": [
        (
            "21",
            [
                *("21st", r"21^{\text{st}}", r"21^\mathrm{st}\text{ floor}", r"\bm{21}", r"\boldsymbol{\$21}"),
                *(r"\textcolor{red}{21}", r"{\color{blue} 21}", r"{\bf 21}", r"\underline{21}", r"\Large 21"),
            ],
            [r"\cancel{21}", r"21\bm{x}", r"\bm{21}0", "21nd"],
        ),
        (r"\frac12", [r"\bm{\frac{1}{2}}"], [r"\frac12\quad\frac22"]),
        (r"\varnothing", [r"\{\}", r"\left\{ \right\}", r"\emptyset", "∅"], ["0", r"\{0\}", r"\{\emptyset\}"]),
        (r"\text{B7}_{12}", ["B7"], [r"\text{B7}_{13}"]),
    ],
    "equations": [
        ("5^2=25", ["5^{2} = 25", "25=5^2"], ["5^3=25", "25=25", r"5\times5=25", "2^5=32", "25"]),
        (r"\log_5 25=2", [r"\log_{5}(25)=2"], [r"\log_4 25=2", r"\log_3 9=2", "2"]),
        ("3<5", ["5>3"], ["1<9"]),
        ("x^2+1=0", ["1+x^2=0", "x^2=-1"], ["x^2+2=0"]),
        ("y=2x+1", ["2x-y+1=0"], ["z=2x+1"]),
    ],
    "a gold answer that was rounded": [
        ("0.428571429", [r"\frac37", r"0.\overline{428571}", "0.4285714286"], ["0.43", "0.428571428", r"\frac49"]),
        ("1.6180339887", [r"\frac{1+\sqrt5}{2}"], [r"\frac{1-\sqrt5}{2}", "1.618"]),
        ("0.6666666666666666", ["2/3"], ["0.66666666666"]),
        ("0.30000000000000004", ["0.3"], ["0.3000001"]),
        *((gold, [], [answer]) for gold, answer in [("0.428571", "3/7"), ("0.50000000", "0.500000001")]),
        ("0.0000001", [], ["0.00000012"]),
    ],
    "units": [
        (
            "12",
            [
                *(r"12\text{ V}", r"12\,\mathrm{K}", r"12~\mathrm{kJ/mol}", r"12\text{ s}^{-1}", r"12\,\mu\text{m}"),
                *(r"12^\circ\text{C}", "12°F", r"12\,^{\circ}\mathrm{C}", r"12{}^\circ C", "12 ℃", r"12\text{ °C}"),
                *(r"12\,\Omega", r"12\text{ k}\Omega", "12 μm", "12 µs", "12 N", "12kg", "12 Hz", r"\text{12 W}"),
                *(r"12\,\mathrm{m\,s^{-2}}", r"12\text{ m/s^2}", r"12\ \frac{\text{J}}{\text{K}}", "12 m·s⁻¹"),
                *(r"12\,\text{J}\cdot\text{mol}^{-1}\cdot\text{K}^{-1}", r"12\text{ J/(kg K)}", r"12\,\text{\AA}"),
                *("12mg", "12kJ", r"12\,\mathrm{GeV}/c^2", "12 keV/c"),
                *(r"U = 12\text{ V}", r"1.2\times10^{1}\text{ J}", r"12\ \mathrm{\mu F}"),
            ],
            [
                *(
                    r"13\text{ V}",
                    r"-12^\circ\text{C}",
                    "12V^x",
                    "12 x",
                    "12N",
                    r"12\mu",
                    r"12\text{k}",
                    "12kT",
                    "12 N^2",
                ),
                *(r"\$12\text{K}", r"12\,\mathrm{e}", r"12\mathbf{A}", r"12\text{ V or 6 V}", r"12^{-1}\text{ s}"),
                *(r"12 + \mathrm{C}", r"12\pi\text{ V}", r"6\text{ V} + 6\text{ V}", r"12^\mathrm{T}"),
            ],
        ),
        (r"12\text{ V}", ["12", "12 volts", r"12.0\,\mathrm{V}"], [r"12\text{ mV}", r"12\text{ A}", "12 apples"]),
        (r"12^\circ\text{C}", ["12", "12°C", "12 degrees Celsius"], ["12°F", r"12\text{ K}"]),
        (r"12\text{ m/s}", [r"12\,\mathrm{m\,s^{-1}}", "12 meters per second"], [r"12\text{ m/s}^2", r"12\text{ m}"]),
        (r"12\,\mu\text{m}", ["12 micrometres"], [r"12\text{ m}", r"12\text{ mm}"]),
        (r"12\text{ MW}", ["12 megawatts"], [r"12\text{ mW}"]),
        (r"2\sqrt{3}", [r"\sqrt{12}\text{ A}"], [r"2\text{ A}"]),
    ],
    "a product, with no question to say that it is a unit": [
        *((f"2 {letters}", [f"2{letters}"], ["2"]) for letters in ("h", "A", "m g h", "m v^2")),
        ("2 h", ["2 hours"], ["2 minutes"]),
        ("2 m/s", ["2"], ["3"]),
    ],
    "a rounding": [
        (
            "3.14",
            [r"\pi\approx3.14", r"A=\frac{2\pi}{2}\approx3.14", r"\frac{22}{7}\approx3.143\approx3.14"],
            [
                *(rf"{left}\approx3.14" for left in (r"\frac{\pi}{2}", r"\sqrt{2}", r"\sqrt{10}", "2x", "e", r"-\pi")),
                *(rf"{left}\approx3.14" for left in (r"x=\sqrt2", r"x\approx\sqrt2", r"\sqrt2\approx\pi", r"1,\pi")),
                *(r"x=2, x=\pi\approx3.14", r"x=2\text{ then }x=\pi\approx3.14", r"\pi\approx3.15"),
            ],
        ),
        ("-0.62", [r"\frac{1-\sqrt5}{2}\approx-0.62"], [r"\frac{1+\sqrt5}{2}\approx-0.62"]),
        ("0.693", [r"\ln 2\approx0.693"], [r"\ln 3\approx0.693"]),
        ("2.1", [r"1.5\sqrt2\approx2.1"], [r"1.6\sqrt2\approx2.1"]),
        ("3", [], [r"t\approx3\text{ then }t\approx8"]),
    ],
    "brackets": [
        (
            "(1,2)",
            ["1, 2", "(x,y)=(1,2)", r"(1,\frac42)"],
            [r"\{1,2\}", "{1,2}", r"\left\{2,1\right\}", r"x\in\{1,2\}", r"S=\{1,2\}", "2, 1"],
        ),
        (r"\{1,2\}", ["2, 1", r"\{2,1\}"], ["(1,2)", "(2,1)", "[1,2]", "1<x<2", r"x\in(1,2)"]),
        ("(1,2,3)", ["1,2,3"], [r"\{1,2,3\}"]),
        ("(-1,1)", [], [r"\{\pm1\}"]),
        ("1<x<2", ["(1,2)"], ["1, 2", r"\{1,2\}"]),
        (r"(2,\infty)", ["x>2"], [r"2,\infty"]),
        ("(1,2),(3,4)", [r"\{(3,4),(1,2)\}"], [r"\{1,2\},\{3,4\}"]),
    ],
    "names": [
        (
            "2.5",
            [r"t\approx 2.5", r"\approx 2.5", "t ≈ 2.5", r"v_0 \approx 2.5\text{ m/s}", r"t=\frac52\approx2.5"],
            [
                r"t\approx 2.4",
                r"3\approx 2.5",
                r"t\approx 3, t\approx 2.5",
                r"t\ne 2.5",
                r"t\not\approx 2.5",
                r"t\le 2.5",
            ],
        ),
        (r"\frac13", [r"\frac13\approx 0.33", r"p=\frac13\approx 0.33"], [r"p\approx 0.33"]),
        ("0.33", [r"\frac13\approx 0.33"], [r"\frac12\approx 0.33"]),
        ("7", [r"n\approx 7"], [r"\frac{20}{3}\approx 7"]),
        (r"\pi\approx 3.14", [r"\pi"], ["3.1"]),
        (r"t\approx 2.5", ["2.5", "t=2.5"], ["2.6", "s=2.5"]),
        (r"m_{\max}=n-1", ["n-1", "-1+n", r"m_{\text{max}} = -1+n", "m=n-1"], ["n+1", r"m_{\min}=n-1", "m"]),
        (r"a_{n+1}=2n", ["2n"], ["a_n=2n"]),
        *((f"{name}=3", ["3"], ["4"]) for name in (r"f'(2)", r"P(A\cap B)", r"\angle ABC", r"\Delta T", r"\bar{x}")),
        *((f"{name}=3", ["3"], ["4"]) for name in (r"f^{-1}(x)", r"\text{total area}", r"\frac{dy}{dx}", "g(x,y)")),
        *((f"{name}=3", ["3"], ["4"]) for name in (r"P(X\le2)", "P(X=2)", "E[X^2]", "f(g(2))", "V_1:V_2")),
        ("P(X=2)=0.25", [r"P(X=2)=\frac14"], ["P(X=3)=0.25"]),
        *((f"{left}=3", [], ["3"]) for left in ("x+1", "x^2", "2x", r"\sin(t+1)", "x=1, y")),
    ],
    "several values": [
        ("3, 8", ["y=8, y=3", r"y=3\text{ or }y=8"], [r"y=3\text{ or }y=9", "y=8"]),
        ("2n", [], ["y=n, y=2n", r"y=n\text{or}y=2n", r"y=n\text{ then }y=2n"]),
        (
            "8",
            [
                "y = 5+3 = 8",
                r"2y=16 \Rightarrow y=8",
                "y = z = 8",
                r"y = 2\text{ h} = 8",
                r"y = 2 \times 4 = 8",
                "y = 16 - y = 8",
            ],
            [
                *(
                    rf"y=3 {between} y=8"
                    for between in (r"\text{ then }", r"\quad", r"\Rightarrow", r"\\", ".", r"\vee")
                ),
                *(r"y=3\text{ but }z=8", r"y_1=3 \quad y_2=8", r"3\text{ then }y=8", r"\text{not } y=8", "y=3=8"),
                r"y=3\text{, later }y=8",
            ],
        ),
    ],
    "an option's letter": [
        (
            "36",
            [r"\textbf{(B)}\ 36", r"\text{(B) }36", "(B) 36", "B) 36", r"\mathrm{(E)}\,36", r"36\ \text{(B)}", "B. 36"],
            [r"\textbf{(B)}\ 35", r"\textbf{(B)}", "(B) 36 or (C) 40", "(A) (B) 36", "(x) 36", "(A) + 36", "36(B)"],
        ),
        (r"-\frac12", [r"\textbf{(A) }-\dfrac{1}{2}", r"\textbf{(A) -0.5}"], [r"\textbf{(A) }\frac12"]),
        (r"\textbf{(B)}\ 36", ["36", "B", "(B) 36.0"], ["C", "(C) 36", "35"]),
    ],
    "ratios": [
        ("3:20", [r"\frac{3}{20}", "3/20", "3 : 20", r"3\colon 20"], [r"\frac{20}{3}", "20:3", "3.20", "6:40", "3"]),
        (r"\frac{3}{20}", ["3:20"], ["20:3", "3:02"]),
        ("4:30", [], [r"\frac{2}{15}"]),
        ("3:05", [], [r"\frac35"]),
        ("2:3", ["10:15", r"\frac23"], ["3:2"]),
        ("25:100", ["1:4", "0.25"], ["4"]),
        ("1:2:3", ["2:4:6"], ["1:3:2", "1:2", r"\frac16"]),
        ("7", ["7:1"], ["70:10"]),
    ],
    "times": [
        (
            r"\text{9:05 A.M.}",
            ["9:05 AM", "9:05am", r"9:05\text{ a.m.}", r"09{:}05\,\mathrm{AM}"],
            ["9:05 PM", "9:50 AM", "9 AM", "21:05"],
        ),
        ("4 p.m.", ["4:00 PM", "16:00"], ["4:00 AM"]),
        ("07:15", ["7:15"], ["19:15"]),
        ("12:10 am", [], ["12:10 pm"]),
    ],
    "repeating decimals": [
        (
            r"\frac{7}{9}",
            [r"0.\overline{7}", r".\bar7", r"0.\dot{7}", "0.(7)", "0.777...", r"0.7777\ldots", r"0.7\overline{77}"],
            ["0.7", "0.777778", "0.77...", r"0.\overline{78}", r"-0.\overline{7}", r"0.0\overline{7}", "0.778..."],
        ),
        (r"\frac{1}{7}", [r"0.\dot{1}4285\dot{7}", "0.142857142857…"], ["0.142857..."]),
        (r"2.1\overline{6}", ["13/6", r"2\frac16", r"2.1666\dots"], [r"2.\overline{16}", "2.16"]),
        (r"\frac13", [r"33.\overline{3}\%"], [r"33.3\%"]),
    ],
    "sets": [
        (
            r"\{t\mid t\le 5\}",
            [r"(-\infty,5]", r"\{t|t\leq5\}", r"\{x \in \mathbb{R} : 5\ge x\}", r"t\le 5", r"t\in(-\infty, 5]"],
            [r"(-\infty,5)", r"[5,\infty)", r"\{t\in\mathbb{Z}\mid t\le5\}", r"\{2t\mid t\le5\}", r"\{t|s\le5\}", "5"],
        ),
        (
            r"\left\{x \,\middle|\, \frac12<x<3\right\}",
            ["(0.5,3)", r"\{x: x>0.5\text{ and }x<3\}"],
            ["0.5,3", r"\{0.5,3\}", "[0.5,3)"],
        ),
        (
            r"(-\infty,-1)\cup[2,+\infty)",
            [r"\{x|x<-1\text{ or }x\ge2\}", r"x\ge 2 \text{ or } x<-1", r"\{x|x<-1\}\cup\{x|x\ge2\}"],
            [r"\{x|x<-1\text{ and }x\ge2\}", r"\{x|x<-1\text{ or }x>2\}", r"\{x|x<-1\}"],
        ),
        (
            r"\{x\mid x\neq 3\}",
            [r"(-\infty,3)\cup(3,\infty)", r"\mathbb{R}\setminus\{3\}", r"\mathbb R-\{3\}"],
            [r"\mathbb{R}"],
        ),
        (r"\mathbb{R}", [r"(-\infty,\infty)", r"x\in\mathbb{R}"], [r"\mathbb{Z}"]),
        (r"\{n\mid n=2k\}", [r"\{n : n = 2k\}"], [r"\{n : n = 3k\}"]),
        (r"\{x\mid x>a\}", [r"(a,\infty)"], [r"(b,\infty)"]),
        (r"(-\infty,1)\cup(1,2)\cup(2,\infty)", [r"\mathbb{R}\setminus\{1,2\}"], [r"x\ne1\text{ or }x\ne2"]),
        ("(-1,3)", [r"x>-1\text{ and }x<3"], ["x^2-2x-3<0", r"\{x\mid x^2-2x<3\}"]),
        ("x>4", [], ["y>4"]),
    ],
    "Unicode": [
        (r"\sqrt{11}", ["√(11)", "√11", "sqrt(11)"], ["√(12)", "√(1)1", "11"]),
        (r"2\sqrt{x+1}", ["2√(x+1)", "√(4(x+1))"], ["2√x+1"]),
        (r"\sqrt[3]{5}", ["∛5", "∛(5)"], ["√5"]),
        (r"x^{4}+\theta", ["x⁴ + θ"], ["x⁵ + θ"]),
        (r"\frac13", ["⅓"], ["⅔"]),
    ],
    "Python": [
        ("5*y**3 - 2", ["5y^3-2", "-2+5y^{3}", "5*y**3-2"], ["5y^3+2", "(5y)^3-2", "15y-2"]),
        ("-x**2", ["-x^2"], ["(-x)^2"]),
        ("x**(1/2)/(1 - x)", [r"\frac{\sqrt{x}}{1-x}"], [r"\sqrt{x}-x"]),
        ("2**3**2", ["512"], ["64"]),
        ("a - (b - 2*c)", ["a-b+2c"], ["a-b-2c"]),
        ("math.sqrt(3)*np.pi/2", [r"\frac{\sqrt3\pi}{2}"], [r"\sqrt{3\pi/2}"]),
        ("exp(-2*t)*sin(t)**2", [r"e^{-2t}\sin^2 t"], [r"e^{-2t}\sin(t^2)"]),
        ("log(5)", [r"\ln 5", r"\log 5"], [r"\log_2 5"]),
        ("Rational(2, 7)", [r"\frac27"], ["2, 7"]),
        ("1 + 2*I", ["1+2i"], ["1-2i"]),
        ("y = 0.5*x**-1", [r"\frac{1}{2x}", r"y=\frac{1}{2x}"], [r"\frac{x}{2}"]),
        ("(2**2, oo)", [r"(4,\infty)"], [r"[4,\infty)"]),
        ("x^2+1", ["x**2 + 1"], ["x*2 + 1"]),
        ("x**2 <= 9", [r"x^2\le9"], ["x^2<9"]),
        ("42", [], ["6*7", "2*21"]),
    ],
}
CASES = [
    (kind, gold, answer, is_right)
    for kind, rows in KINDS.items()
    for gold, right, wrong in rows
    for is_right, answers in ((True, right), (False, wrong))
    for answer in answers
]


def verdicts(grader, cases, question=""):
    problems = [Problem(id="1", question=question, answer=gold) for gold, _ in cases]
    return [one.correct for one in grader.grade([f"\\boxed{{{answer}}}" for _, answer in cases], problems)]


@pytest.mark.parametrize("is_right", [True, False], ids=["right", "near misses"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind(grader, kind, is_right):
    cases = [(gold, answer) for of_kind, gold, answer, right in CASES if (of_kind, right) == (kind, is_right)]
    assert [case for case, found in zip(cases, verdicts(grader, cases), strict=True) if found != is_right] == []


@pytest.mark.parametrize(
    ("question", "gold", "answer", "is_right"),
    [
        (r"Write $0.\overline{7}$ as a fraction.", r"\frac79", r"0.\overline{7}", False),
        (r"Write $0.\overline{7}$ as a fraction.", r"\frac79", "0.777...", False),
        (r"Write $\frac{7}{9}$ as a decimal.", r"0.\overline{7}", r"\frac79", False),
        (r"Write $\frac{7}{9}$ as a decimal.", r"0.\overline{7}", r"0.\bar{7}", True),
        (r"Write $\{x\mid x>1\}$ as an interval.", r"(1,\infty)", r"\{x\mid x>1\}", False),
        ("Write 3/7 as a decimal.", "0.428571429", "3/7", False),
        ("How many grams are left?", "5", "5g", True),
        ("Find the acceleration.", "2g", "2", False),
        ("A mass $m$ hangs at rest. Find the tension.", "2mg", "2", False),
        ("Simplify $3am - am$.", "2am", "2", False),
        ("How many million people live there?", "5", r"5\text{ million}", True),
        ("It runs from A. Then 5 more end at B. 5 are left.", "5", "A", False),
        ("Simplify the ratio 14:21.", "2:3", "14:21", False),
        ("What is 3**5?", "243", "3**5", False),
        ("What is the ratio of cats to dogs?", "3:20", "6:40", True),
        ("What time does the bus leave?", "3:20", r"\frac{3}{20}", False),
        ("How many dozen eggs are left?", "3 (dozen)", "3", True),
        ("How many eggs are left?", "3 (dozen)", "3", False),
        ("There are $N$ pairs. How many shoes?", "2 N", "2", False),
        ("A force acts on a mass $m$.", "2 N", "2", True),
        ("A square has side s. Find its perimeter.", "4 s", "4", False),
        ("A square has side s. Find its perimeter.", "4", "4 s", False),
        ("A square has side s. Find its perimeter.", "4 s", r"s\cdot4", True),
        ("A pole has height h. How tall are two?", "2 h", "2", False),
        ("A tile has area A. What do two cover?", "2 A", "2", False),
        ("A is a tile's area. What do two cover?", "2 A", "2", False),
        ("A lamp takes 6 W at 3 V. Find the current.", "2 A", "2", True),
        ("Kim's cart goes 8 m in 2 s. How long do 16 m take?", "4", "4 s", True),
        ("It rains from 1 p.m. on. Give the depth in m.", "4", "4 m", True),
        ("A mass $m$ moves at $2 m/s$. Double its speed.", "4", "4 m/s", True),
        ("Side $c$ has the median $m$. Find it.", "4", "4 cm", True),
        ("Rope costs $2 a metre, and Sam has $8. How much can he get?", "4", "4 m", True),
        *(
            ("A mass $m$ falls by $h$ under gravity $g$.", gold, answer, is_right)
            for product in ("2 m g h", "2 mg", "2 h/g", "2 m g R")
            for gold, answer, is_right in [
                (product, "2", False),
                ("2", product, False),
                (product, f"W={product}", True),
            ]
        ),
        ("A mass $m$ hangs from two ropes.", r"\frac{1}{2} m g", r"\frac12", False),
        ("A mass $m$ hangs from two ropes.", r"\frac{1}{2} m g", r"\frac{mg}{2}", True),
        *(
            ("Solve $x^2-2x-3<0$.", "(-1,3)", answer, False)
            for answer in (r"\{-1,3\}", "-1, 3", r"-1\text{ and }3", r"x=-1\text{ or }x=3")
        ),
        ("Solve $x^2-2x-3<0$.", "(-1,3)", "-1<x<3", True),
        (r"Solve $x^2-2x-3\le0$ at its ends.", "-1, 3", "(-1,3)", False),
        ("On which interval is the curve below the axis?", "(-1,1)", r"\pm1", False),
        ("Where do the two lines cross?", "(-1,3)", "-1, 3", True),
        ("Find the ordered pair $(a,b)$ with $a<b$.", "(-1,3)", "-1, 3", True),
        (r"Pick one: $\textbf{(A)}\ 30 \qquad \textbf{(B)}\ 36$", "36", r"\textbf{(B)}\ 36", True),
        (r"Pick one: $\textbf{(A)}\ 30 \qquad \textbf{(B)}\ 36$", "36", r"\textbf{(A)}\ 36", False),
    ],
)
def test_the_question_settles_what_the_answer_alone_cannot(grader, question, gold, answer, is_right):
    assert verdicts(grader, [(gold, answer)], question) == [is_right]


@pytest.mark.parametrize(
    "options",
    [
        "\nA. 12  B. 0.5  C. pear  D. 30",
        "\n(A) 12\n(B) 0.5\n(C) pear\n(D) 30\nGive one letter.",
        "\nA) 12\nB) 0.5\nC) pear\nD) 30",
        r" $\textbf{(A)}\ 12\qquad\textbf{(B) }0.5\qquad\mathrm{(C)}\ \text{pear}\qquad\textbf{(D)}\ 30$",
    ],
)
@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("30", ["D", r"\text{(D)}", "D. 30", "30"], ["A", "E", "A. 30", "D. 12", "A or D", "A, D"]),
        (r"\frac12", ["B"], ["A"]),
        ("(B)", ["0.5", r"\frac12", "B. 0.5"], ["12", "B. 12", "0.5 or 12"]),
        ("C", [r"\text{Pear}"], ["pear or 12"]),
        ("AD", ["A, D", "DA", r"A\text{ and }D", "(A), (D)"], ["A", "A or D", "A/D", "ABD", "AAD"]),
        ("A, D", ["AD", r"\{D, A\}"], [r"A\text{ or }D"]),
        ("BADC", ["B, A, D, C"], ["ABCD"]),
    ],
)
def test_a_letter_stands_for_its_option_in_the_question(grader, options, gold, right, wrong):
    found = verdicts(grader, [(gold, answer) for answer in right + wrong], f"Which?{options}")
    assert found == [True] * len(right) + [False] * len(wrong)


def test_a_gold_with_a_noun_is_a_number_to_lenient_grading(grader):
    (grade,) = grader.grade(["That leaves 17 of them."], [Problem(id="1", question="", answer="17 (marbles)")])
    assert (grade.correct, grade.lenient) == (False, True)


python_expressions = st.recursive(
    st.sampled_from(["x", "y", "2", "3", "pi"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["{} + {}", "{}*{}", "{}/({})", "({})**2 + {}", "x**-2*{}/{}", "sqrt({})*{}", "{} + log(1 + {})"]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@given(python_expressions)
def test_pythons_notation_means_what_sympy_reads_in_it(grader, source):
    gold = f"7*z*({source})"
    value = sympy.sympify(gold)
    answers = [sympy.latex(one, ln_notation=True) for one in (value, 2 * value)]
    assert verdicts(grader, [(gold, answer) for answer in answers]) == [True, False]


@given(st.integers(1, 500), st.integers(2, 60))
def test_a_fraction_equals_its_decimal_expansion_and_not_its_neighbours(numerator, denominator):
    digits, places, remainder = "", {}, numerator % denominator
    while remainder not in places:
        places[remainder] = len(digits)
        digit, remainder = divmod(10 * remainder, denominator)
        digits += str(digit)
    decimal = f"{numerator // denominator}.{digits[: places[remainder]]}\\overline{{{digits[places[remainder] :]}}}"
    for error in (0, 1):
        gold = str(Fraction(numerator + error, denominator))
        assert compare(decimal, Problem(id="1", question="", answer=gold)) is (error == 0)
