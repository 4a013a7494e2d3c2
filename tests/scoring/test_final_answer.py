from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.scoring import maths
from lab.scoring.final_answer import is_right
from lab.scoring.reference import ReferenceScorer
from lab.types import Answer, user_turn


@pytest.mark.parametrize(
    ("reference", "right", "wrong"),
    [
        ("12", "3 times 4 is 12.", "12 minus 1 is 11."),
        (12, "**12.0**", "112"),
        (0, "0", ""),
        ("2", "It is 5-3=2", "It is -2"),
        ("-2", "x = \N{MINUS SIGN}2", "2"),
        ("1234.5", "That costs $1,234.50.", "1, 234.5"),
        (0.5, r"$\boxed{\frac{1}{2}}$", "1/0"),
        ("2", r"\boxed{2 \text{ cups}}, not 3", r"\boxed{\sqrt{2}}"),
        ("7", "The answer is 7, since 3 + 4 is less than 8.", "The answer is 6. Or 7."),
        ("7", "<think>6?</think><answer> 7 </answer>", "<answer>6 or 7</answer>"),
        ("7", "<think>The answer is 6?</think>It is 7", "<think>7</think>No idea."),
        ("She has 3 + 15.\n#### 18", "#### Step 1\nAdd.\n#### Step 2\n18 eggs", "#### 3"),
        (r"So $\boxed{x+1}$.", r"\boxed{x + 1}", r"\boxed{2*x+1}"),
        ("Paris", "The capital is **paris**.", "Paris or Lyon"),
        ("Paris", "Answer: Paris, of course", "Comparis"),
        ("B", "The answer is (B) Lyon", "The answer is A, not B"),
        (["NYC", "New York"], "It is New York!", "York"),
        (True, "True.", "1"),
        ("巴黎", "法国的首都是巴黎。", "里昂"),
        ("A", "A) Wren", "The answer is a mystery to me."),
        ("A", "The correct option is (A) Carp.", "The answer is A, B or C."),
        ("C", "A is a bird and B is a fish, so C.", "A) Wren B) Carp C) Mole"),
        ("B", "答案：B。因为它导电", "It is not B"),
        ("b", r"\boxed{\text{B}}", "B is wrong."),
        ("A", "I think it is A.", "A good question."),
        ("4", "The answer is 2 + 2 = 4.", "The answer is not 4."),
        ("4", "It is 4, not 5.", "It is 3 or 4."),
        ("4", "The answer is found by adding 1 and 3, which gives 4.", "2, 3, 4"),
        ("4", "It's 4!", r"\boxed{3} or \boxed{4}"),
        ("4", "There are 4 (two pairs).", "It is more than 4."),
        ("6", "Answer:\n6", "The answer is 6. Or 7."),
        ("62", "37 + 25 = 62", "37 + 25"),
        ("62", r"\[ 37 + 25 = 62 \]", r"\boxed{31 \times 2}"),
        ("25", "It is 25 m².", "The sum of 37 and 25"),
        ("52", "It is 52.", "It is 5²."),
        ("5", "It is 5 dollars.", "It is 5 million."),
        ("5000000", "It is 5 million.", "It is 5."),
        ("90", r"\boxed{90^\circ}", r"The answer is $90\sqrt{2}$"),
        ("90", "It is 90°.", "It is 90√2."),
        ("10000", r"\boxed{10{,}000}", r"\boxed{10000x}"),
        (r"\frac{\pi}{2}", r"\boxed{\dfrac{\pi}{2}}", r"\boxed{\pi}"),
        (r"\frac{\pi}{2}", "It is π/2.", "It is 2."),
        ("x^2+1", "The answer is $1 + x^2$.", "The answer is $x^2$."),
        ("(1, 2)", r"\boxed{(1,2)}", r"\boxed{(2,1)}"),
        ("10.5", r"\boxed{10\frac{1}{2}}", r"\boxed{2\frac{1}{2}}"),
        ("10.5", "It is 10 1/2.", "It is 2½."),
        ("50%", r"\boxed{50\%}", r"\boxed{20\%}"),
        (1e-7, "0.0000001", "0.0000002"),
        ("5", "答案是5", "答案是-5"),
        ("-5", "答案是-5", "答案是5"),
        ("-40", "It is -$40.", "It is $40."),
        ("$40", "I had $10 and now have $40.", "It is -$40."),
        ("-7", "It is \N{EN DASH}7.", "It is 5\N{EN DASH}7."),
        ("2.5", "Das ergibt 2,5.", "Das ergibt 5."),
        ("5", "Das ergibt 5, also fünf.", "Das ergibt 2,5."),
        ("30000", "Cela fait 30 000.", "Cela fait 300."),
        ("1234.5", "Das sind 1.234,50 €.", "Das sind 1.234."),
        ("12 kg", "It weighs 12 kg in all.", "It weighs 12 g."),
        ("12 kg", r"\boxed{12}", r"\boxed{12 \text{ lb}}"),
        ("25 m²", "25 m²", "25 m"),
        ("2024-01-05", "It was on 2024-01-05.", "It was on 2024-05-01."),
        ("4 July", "On 4 July.", "4"),
        ("Paris", "The answer is Paris because it is the capital.", "The answer is Paris Hilton."),
        ("Paris", "It is Paris, not Lyon.", "It is not Paris."),
        ("Paris", "Paris", "Lyon or Paris"),
        ("Nice", "Well, Nice.", "Paris, Lyon, Nice"),
        ("no", "I would say no.", "Yes and no."),
        ("no", "No.", "yes/no"),
        ("4", r"\boxed{3} was a slip, so \boxed{4}", r"\boxed{3}, \boxed{4}"),
        ("-4", "It is minus 4.", "It is 9 minus 4."),
        ("1.5e3", "1500", "1.5"),
        ("2", "2", "sqrt(2)"),
        ("York", "It is York.", "It is New York."),
        ("C++", "It is written in C++.", "It is written in C."),
        ("東京", "答えは東京です。", "答えは東京ではありません。"),
    ],
)
def test_only_a_whole_and_firm_final_answer_is_paid(reference, right, wrong):
    answers, columns = [Answer(right), Answer(wrong)], [{"answer": reference}] * 2
    assert ReferenceScorer("reference").score([user_turn("?")] * 2, answers, columns=columns) == [1, 0]


def test_a_power_that_cannot_be_worked_out_is_wrong_and_holds_up_no_thread(monkeypatch):
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as thread:
        patch.setattr(maths, "_CPU_SECONDS", 0.5)
        assert not thread.submit(is_right, r"\boxed{5^{5^{5^{5^5}}}}", r"\sqrt{3}").result()
    assert is_right(r"\boxed{\sqrt{16}}", "4")
