"""Which branch of an `if` runs when a module is imported on Linux, where the text alone decides that."""

import ast

_ON_LINUX = {"sys.platform": "linux", "os.name": "posix", "platform.system()": "Linux"}
_TYPE_CHECKING = ("TYPE_CHECKING", "typing.TYPE_CHECKING")


def possible_parts(statement: ast.If) -> list[ast.AST]:
    """List the test of an `if`, and the statements of each branch that may run."""
    try:
        holds = _holds(statement.test)
    except (RecursionError, ValueError):
        holds = None
    body = [] if holds is False else statement.body
    otherwise = [] if holds else statement.orelse
    return [statement.test, *body, *otherwise]


def _holds(test: ast.expr) -> bool | None:
    """Whether a condition is true. None if only running it would tell."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            holds = _holds(operand)
            return None if holds is None else not holds
        case ast.BoolOp(operator, operands):
            deciding = isinstance(operator, ast.Or)
            answers = set(map(_holds, operands))
            if deciding in answers:
                return deciding
            return None if None in answers else not deciding
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as comparison], [ast.Constant(str(text))]):
            is_equal = _equals(left, text)
            return None if is_equal is None else is_equal == isinstance(comparison, ast.Eq)
        case ast.Call(ast.Attribute(subject, "startswith"), [ast.Constant(str(text))]):
            value = _ON_LINUX.get(ast.unparse(subject))
            return None if value is None else value.startswith(text)
    return False if ast.unparse(test) in _TYPE_CHECKING else None


def _equals(expression: ast.expr, text: str) -> bool | None:
    source = ast.unparse(expression)
    if (source, text) == ("__name__", "__main__"):
        return False
    return _ON_LINUX[source] == text if source in _ON_LINUX else None
