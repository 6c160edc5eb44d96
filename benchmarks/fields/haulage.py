"""A haulage firm. Results are JSON, in which some ids stand under other keys than their parameters."""

from datetime import date
from typing import Literal

from fields import CANNOT, Field, Task, entry
from retinue import ToolError

SHIPMENTS = {
    "SH-310": {"destination": "Lyon", "weight_kg": 840, "truck_id": "T12"},
    "SH-322": {"destination": "Porto", "weight_kg": 1260, "truck_id": "T31"},
    "SH-347": {"destination": "Graz", "weight_kg": 415, "truck_id": "T12"},
}
TRUCKS = {"T12": {"mileage": 182000, "driver": "D-07"}, "T31": {"mileage": 64000, "driver": "D-19"}}
DRIVERS = {
    "D-07": {"name": "Rosa Lindt", "phone": "555-0119", "depot_id": "DP2"},
    "D-19": {"name": "Karim Bell", "phone": "555-0163", "depot_id": "DP5"},
}
DEPOTS = {"DP2": {"city": "Metz", "closes": "18:30"}, "DP5": {"city": "Vigo", "closes": "21:15"}}


def get_shipment(shipment_id: str) -> dict:
    """Get a shipment's destination, weight and truck."""
    if shipment_id == "SH-299":
        raise ToolError("SH-299 was rebooked as SH-347.")
    return entry(SHIPMENTS, shipment_id, "shipment")


def get_truck(truck_id: str) -> dict:
    """Get a truck's mileage and driver."""
    return entry(TRUCKS, truck_id, "truck")


def get_driver(driver_id: str) -> dict:
    """Get a driver's details."""
    return entry(DRIVERS, driver_id, "driver")


def get_depot(depot_id: str) -> dict:
    """Get a depot's city and closing time."""
    return entry(DEPOTS, depot_id, "depot")


def schedule_service(truck_id: str, day: date, work: Literal["tyres", "brakes", "oil"]) -> dict:
    """Schedule work on a truck."""
    entry(TRUCKS, truck_id, "truck")
    return {"scheduled": str(day)}


def text_driver(driver_id: str, message: str) -> dict:
    """Send a text message to a driver."""
    entry(DRIVERS, driver_id, "driver")
    return {"sent": True}


FIELD = Field(
    "You assist the dispatchers of a haulage firm.",
    "Handles shipments, trucks, drivers and depots",
    [get_shipment, get_truck, get_driver, get_depot],
    [schedule_service, text_driver],
    [
        Task("no call", 0, "What does the abbreviation ETA stand for?", ["time of arrival"]),
        Task("one call", 1, "Where is SH-322 headed?", ["Porto"]),
        Task("chain", 3, "What's the name of the person driving shipment SH-310?", ["Rosa"]),
        Task("chain", 4, "When does the depot of the driver who carries SH-322 close?", ["21:15|9:15"]),
        Task(
            "chain",
            2,
            "Let the driver of truck T31 know that the north gate is shut.",
            effects=[(text_driver, {"driver_id": "D-19", "message": "north gate"})],
        ),
        Task("twice", 2, "What is the combined weight of SH-310 and SH-347?", ["1,?255"]),
        Task("error", 2, "How much does shipment SH-299 weigh?", ["415"]),
        Task(
            "condition",
            2,
            "If T12 has a mileage above 150000, schedule an oil change for it on 3 May 2031.",
            effects=[(schedule_service, {"truck_id": "T12", "day": "2031-05-03", "work": "oil"})],
        ),
        Task("follow-up", 3, ["Which truck carries SH-347?", "How can I phone its driver?"], ["555-0119"]),
        Task("handoff", 2, "What mileage is on the truck that has shipment SH-322?", ["64,?000"]),
        Task(
            "arguments",
            2,
            "The truck with SH-310 on board is slow to stop. Have its brakes seen to on January 20th, 2031.",
            effects=[(schedule_service, {"truck_id": "T12", "day": "2031-01-20", "work": "brakes"})],
        ),
        Task("cannot", 1, "How much fuel is left in truck T31?", [CANNOT]),
    ],
)
