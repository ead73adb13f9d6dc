/** Warms up, prints "ready", and burns CPU time in one known chain for each line on stdin. */
public class Chain {
    static volatile int sink;

    static int spin(int seed, int turns) {
        for (int i = 0; i < turns; i++) {
            seed = seed * 31 + (i ^ seed >> 3);
        }
        return seed;
    }

    static int leaf(int turns) {
        return spin(sink, turns) + 1;
    }

    static void outer(int turns) {
        sink = leaf(turns);
    }

    public static void main(String[] arguments) throws java.io.IOException {
        for (int i = 0; i < 100000; i++) {
            outer(100);
        }
        do {
            System.out.println("ready");
            if (System.in.read() < 0) {
                return;
            }
            for (int i = 0; i < 40; i++) {
                outer(4000000);
            }
        } while (true);
    }
}
