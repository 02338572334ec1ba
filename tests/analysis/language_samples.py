"""Each sample holds much of its language's syntax."""

PYTHON = '''import os
LIMIT = int(os.getenv("LIMIT"))

class Box(Base):
    size = 3

    @route("/a")
    async def fill(this_box, items, *rest, width: int = 4, **options):
        """Fills it."""
        total, (low, high) = 0, bounds(items)
        for index, item in enumerate(items[low:high]):
            if 0 <= len(item) < width and item not in seen:
                total += await this_box.add(item, key=lambda x: x.size)
            elif (found := options.get(item)) is None:
                continue
        else:
            table = {key: f"{value!r:>{width}} é" for key, value in rest if value}
        try:
            with open(item) as file, lock:
                assert file, describe(file)
        except (OSError, ValueError) as error:
            raise Full(total) from error
        finally:
            del table[index]
        match options:
            case {"cmd": [first, *others]} | Job(name=first) if first:
                os.system(first)
        return total  # done

run(Box())
'''
JAVA = """package a;
class Box<T> extends Base {
    static int limit = load("é");
    @Override
    public int fill(List<T> items, int... rest) throws IOException {
        int total = 0, sizes[] = {1, 2};
        outer: for (T item : items) {
            do { if (item instanceof Job job && job.ok()) continue outer; } while (--total > 0);
        }
        try (Reader in = open(rest[0])) { items.forEach(x -> run((String) x)); }
        catch (IOException | Error e) { throw new Full(e) { void log() { print(e); } }; }
        finally { total = switch (total) { case 1, 2 -> 3; default -> { yield 4; } }; }
        return total;
    }
    Box() { super(1); }
}
"""
JAVASCRIPT = """const { exec } = require('child_process')
app.get('/run', async (req, res) => {
  const { cmd, flags = [] } = req.query
  for (var i = 0; i < flags.length; i++) switch (flags[i]) { case 'é': continue; default: log(/a+/g) }
  try { await exec(`run ${cmd}`, { [key]: 1, ...rest }) } catch (error) { res?.send(<b id={i}>no {error}</b>) }
})
export class Box extends Base {
  get (key) { return this.items[key] ?? null }
}
(function () { function inner() {} start(inner) })()
"""
TYPESCRIPT = """interface Maker<in out T> {
  (a: T): T
  <U>(a: U): U
}
namespace Store {
  export class Box<T> {
    @Input()
    fill(items: T[], size?: number): number { return (items as any).length! + size }
  }
}
export const make = <T,>(a: T): Box<T> => new Box<T>(a)
"""
SAMPLES = {"python": PYTHON, "java": JAVA, "javascript": JAVASCRIPT, "typescript": TYPESCRIPT}
