// ROUNDS JOB...: runs each model on onnxruntime-node, writes its first output, and prints the times in ms.
// A job is a folder, as tests/support/other_runtimes.py writes it.
const fs = require("fs");
const ort = require("onnxruntime-node");

async function open(job) {
  const [model, ...inputs] = fs.readFileSync(`${job}/job.txt`, "utf8").trim().split("\n");
  const feed = {};
  inputs.forEach((line, index) => {
    const [name, type, ...dims] = line.split(" ");
    const bytes = new Uint8Array(fs.readFileSync(`${job}/${index}.bin`)).buffer;
    feed[name] = new ort.Tensor(type, new (type === "int64" ? BigInt64Array : Float32Array)(bytes), dims.map(Number));
  });
  const session = await ort.InferenceSession.create(model);
  const { data } = (await session.run(feed))[session.outputNames[0]];
  fs.writeFileSync(`${job}/output.bin`, data);
  return () => session.run(feed);
}

(async () => {
  const [rounds, ...jobs] = process.argv.slice(2);
  const runs = [];
  for (const job of jobs) runs.push(await open(job));
  for (let round = 0; round < rounds; round++) {
    const times = [];
    for (const run of runs) {
      await new Promise((resolve) => setTimeout(resolve, 100)); // the other session's threads stop spinning
      await run();
      const started = performance.now();
      for (let count = 0; count < 3; count++) await run();
      times.push((performance.now() - started) / 3);
    }
    console.log(times.join(" "));
  }
})();
