use std::collections::BTreeMap;

use super::*;

type Edges = BTreeMap<String, Vec<String>>;

fn edges(graph: &Graph) -> Edges {
    let names: Vec<_> = graph.order().collect();
    let named = |after: &[usize]| after.iter().map(|&at| names[at].to_owned()).collect();
    graph.nodes().map(|(name, after)| (name.to_owned(), named(after))).collect()
}

fn reaches(edges: &Edges, from: &str, to: &str) -> bool {
    from == to || edges[from].iter().any(|next| reaches(edges, next, to))
}

#[test]
fn faults_are_reported_in_a_fixed_order_and_change_nothing() {
    let mut graph = Graph::default();
    for (name, after) in [("a", &[][..]), ("b", &["a"]), ("c", &["b"])] {
        graph.set(name, after).unwrap();
    }
    let before = edges(&graph);
    assert_eq!(graph.set("a", &["c", "x", "x", "a"]), Err(GraphError::SelfReference));
    assert_eq!(graph.set("a", &["c", "x", "x"]), Err(GraphError::Repeated("x".into())));
    assert_eq!(graph.set("a", &["c", "x"]), Err(GraphError::Unknown("x".into())));
    let cycle = graph.set("a", &["c"]).unwrap_err().to_string();
    assert!(cycle.ends_with("a after c after b after a"), "{cycle}");
    assert_eq!(edges(&graph), before);
}

#[test]
fn random_changes_keep_prerequisites_first_and_refuse_exactly_the_cycles() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut graph, mut model, mut cycles) = (Graph::default(), Edges::new(), 0);
    for _ in 0..5000 {
        let name = random.u8(..10).to_string();
        if random.u8(..5) == 0 {
            assert_eq!(graph.remove(&name), model.remove(&name).is_some());
            model.values_mut().for_each(|after| after.retain(|other| *other != name));
        } else {
            let others = model.keys().filter(|other| **other != name && random.u8(..4) == 0);
            let after: Vec<_> = others.cloned().collect();
            let cyclic = after.iter().any(|other| reaches(&model, other, &name));
            match graph.set(&name, &after) {
                Ok(()) if !cyclic => drop(model.insert(name, after)),
                Err(GraphError::Cycle(path)) if cyclic => {
                    assert!(
                        path[0] == name && path.last() == Some(&name) && after.contains(&path[1])
                    );
                    assert!(path[1..].windows(2).all(|pair| model[&pair[0]].contains(&pair[1])));
                    cycles += 1;
                }
                other => panic!("{other:?}, though cyclic is {cyclic}"),
            }
        }
        assert_eq!(edges(&graph), model);
        for (position, (name, after)) in graph.nodes().enumerate() {
            assert_eq!(graph.position(name), Some(position));
            assert!(after.iter().all(|&prerequisite| prerequisite < position));
        }
    }
    assert!(cycles > 100);
}

#[test]
fn a_very_long_chain_needs_no_stack() {
    let mut graph = Graph::default();
    graph.set("0", &[""; 0]).unwrap();
    for link in 1..50_000 {
        graph.set(&link.to_string(), &[(link - 1).to_string()]).unwrap();
    }
    let closed = graph.set("0", &["49999"]);
    assert!(matches!(closed, Err(GraphError::Cycle(path)) if path.len() == 50_001));
}
