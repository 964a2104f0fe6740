/** Ships each order, once `charge` has acked it. */

import { Client, type Delivery } from "penstock-bus";

interface Order {
  id: number;
  address: string;
}

function ship(delivery: Delivery<{ charge: { payment: string } }>): void {
  const { id, address } = delivery.json<Order>();
  console.log(`order ${id}: shipped to ${address}, paid by ${delivery.results.charge.payment}`);
}

await new Client().worker("ship", ship, { concurrency: 16 }).run();
