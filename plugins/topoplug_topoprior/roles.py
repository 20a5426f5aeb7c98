"""A pool with the thirteen roles of TopoPrior's experiments."""

from topoplug import Agent

from . import PoolOptions

_SKILLS = {
    "Natural Science Expert": "Explains how the physical and living world works, from particles to organisms.",
    "Engineering Specialist": "Works on computing, machine learning, security and the design of technical systems.",
    "Social Scientist": "Traces causes in economics, psychology, society and politics.",
    "Humanities Scholar": "Puts events, ideas and beliefs in context: history, philosophy and religion.",
    "Legal Analyst": "Applies laws, precedents and treaties to cases, and weighs public policy.",
    "Ethics Consultant": "Decides what is right or wrong in a hard case, and says which values are at stake.",
    "Business Strategist": "Advises on running a firm: its accounts, marketing, management and conduct.",
    "Mathematical Expert": "Calculates and proves, in algebra, combinatorics, probability and statistics.",
    "Chemistry Specialist": "Predicts how substances behave and react, organic and inorganic alike.",
    "Physics Specialist": "Models forces, fields, energy and waves, and works out the quantities.",
    "Medical Life Scientist": "Knows disease and its treatment in people and animals, and the science of crops.",
    "Vocational Examiner": "Knows the syllabus of professional exams: accountancy, tax, public service and tourism.",
    "General Coordinator": "Takes on any subject, and reconciles colleagues' findings into one answer.",
}


def academic(options: PoolOptions | None = None) -> list[Agent]:
    ending = (options or PoolOptions()).instructions
    return [
        Agent(name=name, description=skill, prompt=f"You are a team's {name}. Your part: {skill} {ending}")
        for name, skill in _SKILLS.items()
    ]
