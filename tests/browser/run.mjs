// Installs a folder of wheels into Pyodide, and runs check.py there. See `make browser-check`.

import { readdirSync } from "node:fs";
import { resolve } from "node:path";
import { loadPyodide } from "pyodide";

const [wheels, project] = [process.argv[2], "."].map((path) => resolve(path));
const pyodide = await loadPyodide();
await pyodide.loadPackage(readdirSync(wheels).map((name) => resolve(wheels, name)));
pyodide.mountNodeFS("/project", project);
try {
  pyodide.runPython("import runpy; runpy.run_path('/project/tests/browser/check.py')");
} catch (error) {
  console.error(error.message); // Left to Node, it would come with all of Pyodide's source.
  process.exitCode = 1;
}
