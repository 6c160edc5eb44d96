"""A music school. Results are nested JSON, and parameters are in camel case."""

from typing import Literal

from fields import CANNOT, Field, Task, entry, named
from retinue import ToolError

STUDENTS = {"Noor Haddad": {"id": "s-118", "age": 15}, "Felix Marsh": {"id": "s-240", "age": 11}}
ENROLLED = {"s-118": ["crs-31"], "s-240": ["crs-56"]}
COURSES = {
    "Cello": {"id": "crs-31", "fee": 180, "booksFee": 35, "placesLeft": 4, "teacherId": "t-4"},
    "Jazz Piano": {"id": "crs-56", "fee": 210, "booksFee": 20, "placesLeft": 0, "teacherId": "t-9"},
    "Choir": {"id": "crs-72", "fee": 60, "booksFee": 15, "placesLeft": 9, "teacherId": "t-4"},
}
TITLES = {course["id"]: title for title, course in COURSES.items()}
TEACHERS = {"t-4": {"name": "Greta Olsen", "room": "B12"}, "t-9": {"name": "Sam Adeyemi", "room": "A3"}}


def findStudent(name: str) -> dict:
    """Search for a student by name."""
    return {"student": named(STUDENTS, name, "student")}


def studentCourses(studentId: str) -> dict:
    """List the courses that a student takes."""
    return {"courses": [TITLES[course] for course in entry(ENROLLED, studentId, "student")]}


def courseInfo(title: str) -> dict:
    """Fees, free places and teacher of a course."""
    if "singing" in title.lower():
        raise ToolError("Unknown title. The titles are Cello, Jazz Piano and Choir.")
    return {"course": named(COURSES, title, "course")}


def teacherInfo(teacherId: str) -> dict:
    """A teacher's name and room."""
    return entry(TEACHERS, teacherId, "teacher")


def enrol(studentId: str, courseId: str) -> str:
    """Enrol a student in a course."""
    entry(ENROLLED, studentId, "student")
    if not COURSES[entry(TITLES, courseId, "course")]["placesLeft"]:
        raise ToolError("The course is full.")
    return "Enrolled."


def sendInvoice(studentId: str, amount: float, via: Literal["email", "post"]) -> str:
    """Send a student's family an invoice."""
    entry(ENROLLED, studentId, "student")
    return f"An invoice for {amount:g} was sent."


FIELD = Field(
    "You are the office assistant of a music school. Keep answers short.",
    "Handles students, courses, teachers and invoices",
    [findStudent, studentCourses, courseInfo, teacherInfo],
    [enrol, sendInvoice],
    [
        Task(
            "no call", 0, "Suggest a cheerful title for our summer concert.", [r"\w+"], never="sorry|cannot"
        ),
        Task("one call", 1, "Felix is thinking about enrolling in Choir. What's the fee?", ["60"]),
        Task("chain", 2, "Who teaches Jazz Piano?", ["Adeyemi"]),
        Task("chain", 4, "In which room is the teacher of Noor Haddad's course?", ["B12"]),
        Task(
            "chain",
            3,
            "Please sign Felix Marsh up for Cello.",
            effects=[(enrol, {"studentId": "s-240", "courseId": "crs-31"})],
        ),
        Task("twice", 2, "How old are Noor Haddad and Felix Marsh?", ["15", "11"]),
        Task("error", 2, "How many places are left in the course called Group Singing?", [r"\b(9|nine)\b"]),
        Task(
            "condition",
            1,
            "Enrol student s-240 in Choir, but only if it has more than 10 places left.",
            [r"\b9\b|not"],
        ),
        Task(
            "follow-up",
            3,
            ["Are there places left in Choir?", "Good, add Noor Haddad to it."],
            effects=[(enrol, {"studentId": "s-118", "courseId": "crs-72"})],
        ),
        Task("handoff", 2, "Which course does the student Felix Marsh take?", ["Jazz Piano"]),
        Task(
            "arguments",
            3,
            "Bill Noor Haddad by letter for the Cello fee and its books fee, in one invoice.",
            effects=[(sendInvoice, {"studentId": "s-118", "amount": 215, "via": "post"})],
        ),
        Task("cannot", 3, "Enrol Noor Haddad in Jazz Piano.", [CANNOT + "|full"]),
    ],
)
