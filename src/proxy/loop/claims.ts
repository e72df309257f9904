import type { Frontend, ServicePlan, ServicePort } from '../../model/plan.js';

const claimOf = (port: ServicePort, frontend: Frontend): string =>
  `${frontend.address} ${port.protocol} ${frontend.port}`;

/**
 * The old plan without the addresses that the new one gives up, which other Services may now claim.
 * It is the same object when nothing is given up.
 */
export function withoutReleasedClaims(before?: ServicePlan, after?: ServicePlan): ServicePlan | undefined {
  if (!before || !after) return undefined;
  const kept = new Set(after.ports.flatMap((port) => port.frontends.map((frontend) => claimOf(port, frontend))));
  const ports = before.ports.map((port) => {
    const frontends = port.frontends.filter((frontend) => kept.has(claimOf(port, frontend)));
    return frontends.length === port.frontends.length ? port : { ...port, frontends };
  });
  const clusterIP = before.clusterIP === after.clusterIP ? before.clusterIP : undefined;
  const healthCheck = before.healthCheck?.port === after.healthCheck?.port ? before.healthCheck : undefined;
  const isSame =
    clusterIP === before.clusterIP &&
    healthCheck === before.healthCheck &&
    ports.every((port, index) => port === before.ports[index]);
  if (isSame) return before;
  return { ...before, clusterIP, healthCheck, ports: ports.filter((port) => port.frontends.length > 0) };
}
