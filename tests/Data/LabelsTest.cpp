#include "qc/Data/Labels.h"

#include "Testing.h"

#include <cmath>

namespace qc::test {
namespace {

TEST(Labels, AreReadAsPeopleSaveThem) {
  for (const char *csv : {
           "file,label\na.jpg,3\nb.c.png,10\n",
           "a.jpg,3\nb.c.png,10",
           "a,3\nb.c,1.000000e+01\na,3\n",
           "\xef\xbb\xbf\"file\",\"label\"\r\n\"a.jpg\",\"3\"\r\n\r\n,\r\nb.c.png , 10 \r\n",
           "My labels\n\n# made today\nFile;Label\na.JPG;3,0\nb.c.png;+10\n",
           "label\tnote\tfile\n03\tx, y\tphotos/a.jpg\n10.0\t\tC:\\photos\\b.c.png\n",
           ",file,label\r0,a.npy,3\r1,b.c.npz,10\r",
       })
    EXPECT_EQ(must(parseLabels(csv)), (Labels{{"a", 3}, {"b.c", 10}})) << csv;
}

TEST(Labels, ErrorsGiveTheLineAndTheValue) {
  for (auto [csv, message] : {
           std::pair("file,label\n\na,cat\n", "line 3: the label 'cat'"),
           {"file,label\r\n\r\na,1.5\r\n", "line 3: the label '1.5'"},
           {"file,label\na,1.000\n", "the label '1.000'"},
           {"file,label\na,-1\n", "the label '-1'"},
           {"file,label\na,nan\n", "the label 'nan'"},
           {"file,label\na,\n", "the label ''"},
           {"file,label\na\n", "line 2: expected a file and a label"},
           {"file,label\na,1,000\n", "line 2: there are more fields"},
           {"a.png,1\na.jpg,2\n", "line 2: 'a' has the label 1"},
           {"", "expected the header"},
           {"x,y\na,1\n", "expected the header"},
       })
    EXPECT_TRUE(failsWith(parseLabels(csv), message)) << csv;
}

TEST(Labels, TheTopClassIsTheFirstOfTheHighest) {
  Tensor scores = Tensor::of<float>({1, 3, 1}, {1, 5, 5});
  EXPECT_FALSE(must(isTopClass(scores, 0)));
  EXPECT_TRUE(must(isTopClass(scores, 1)));
  EXPECT_FALSE(must(isTopClass(scores, 2)));
  EXPECT_FALSE(must(isTopClass(Tensor::of<float>({2}, {NAN, 0}), 0)));
  EXPECT_TRUE(failsWith(isTopClass(scores, 3), "classes are 0 to 2"));
  EXPECT_TRUE(failsWith(isTopClass(Tensor::of<float>({2, 3}, {}), 0), "--stack"));
}

} // namespace
} // namespace qc::test
