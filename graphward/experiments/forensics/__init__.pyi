from .commands import decompose as decompose
from .commands import repair as repair
from .commands import scan as scan
from .commands import summarize as summarize
from .demonstration import demo as demo
from .model_zoo import zoo as zoo
