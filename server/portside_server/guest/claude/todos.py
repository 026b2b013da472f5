"""Claude's to-do list as an ACP plan. It has two sets of tools for it, by version and setting."""

from ..peer import Json

TOOLS = ("TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet")


def apply(todos: Json, name: str, given: Json, result: Json) -> None:
    """Changes `todos`, a list by id, as a call that succeeded did."""
    if name == "TodoWrite":
        todos.clear()
        for number, todo in enumerate(given["todos"]):
            todos[f"todo-{number}"] = _entry(todo["content"], todo["status"])
    elif name == "TaskList" and "tasks" in result:
        todos.clear()
        todos |= {task["id"]: _entry(task["subject"], task["status"]) for task in result["tasks"]}
    elif name == "TaskCreate" and "task" in result:
        todos[result["task"]["id"]] = _entry(result["task"]["subject"], "pending")
    elif name == "TaskUpdate" and result.get("success") and (was := todos.get(given["taskId"])):
        status = given.get("status") or was["status"]
        todos[given["taskId"]] = _entry(given.get("subject") or was["content"], status)
        if status == "deleted":
            del todos[given["taskId"]]


def _entry(content: str, status: str) -> Json:
    return {"content": content, "status": status, "priority": "medium"}
