from grpo_jax.data.problem import Problem
from grpo_jax.data.prompts import PromptConfig, user_message


def test_choices_are_lettered_between_the_question_and_the_instruction():
    problem = Problem(id="1", question="Is {x} odd?", answer="B", choices=("yes", "no"))
    message = user_message(problem, PromptConfig(instruction="Use \\boxed{}."))
    assert message == "Is {x} odd?\n\nA. yes\nB. no\n\nUse \\boxed{}."


def test_an_empty_instruction_leaves_the_bare_question():
    assert user_message(Problem(id="1", question="2 + 2?", answer="4"), PromptConfig(instruction="")) == "2 + 2?"
