/** Does one task of the benchmark, and prints how many seconds it took. */

import { Client, type Delivery } from "penstock-bus";

const PAYLOAD = { pad: "x".repeat(246) };

const [task, count] = [process.argv[2], Number(process.argv[3])];
const bus = new Client();
const began = performance.now();
const finish = () => console.log(String((performance.now() - began) / 1000));
let done = 0;

if (task === "work") {
  const handle = (delivery: Delivery) => {
    delivery.json();
    if (++done !== count) return;
    finish();
    worker.stop();
  };
  const worker = bus.worker("work", handle, { concurrency: 16 });
  await worker.run();
} else {
  const publish = async () => {
    while (done < count) await bus.publish("orders", PAYLOAD, { key: `key-${done++ % 10_000}` });
  };
  await Promise.all(Array.from({ length: task === "publish" ? 1000 : 1 }, publish));
  finish();
}
